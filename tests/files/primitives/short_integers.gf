gradfuse 1
#! each I: i8 u8 i16 u16
#! run N=0,3 C=0,1,70
#! fill a b: -40000..40000
#! sprinkle a b: 0 -1 -128 -32768
#! fill x: -300..300
#! sprinkle x: nan inf -inf 40000.5 70000.0
#! exact

input a: I[N, C]
input b: I[C]
input x: f32[C]

output wrapped = (a * b + a) / b, is_less = -a < abs(b), chosen = select(x > 0, a, b)
output total = sum(a, [1]), greatest = amax(a, [1]), least = amin(a, [0]), average = mean(a, [1])
output saturated = cast(x, I), half = f16(a), long = i64(a), signed = i8(a), unsigned = u16(a)
output picked = gather(x, b, 0), counted = scatter_add(b, b, 0, 300)
output moved = transpose(pad(a, 7, [0, 1], [N, 2 * C + 1], [1, 2]), [1, 0]) + dim(C, I)
