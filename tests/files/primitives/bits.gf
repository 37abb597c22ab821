gradfuse 1
#! each I: i8 u8 i16 u16 i32 i64
#! run N=0,1,70
#! fill a b: -40000..40000
#! fill count: -2..70
#! exact

input a: I[N]
input b: I[N]
input count: I[N]

output both = and(a, b), either = or(a, b), one = xor(a, b), differs = xor(a > 0, b > 0)
output up = shl(a, count), down = shr(a, count), halved = shr(a, 1)
