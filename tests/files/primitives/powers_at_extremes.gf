gradfuse 1
#! each D: f32 f64 i32 i64
#! run N=203
#! sprinkle a b: nan inf -inf 0 -0.0 1 -1 -2 3

input a: D[N]
input b: D[N]

output power = pow(a, b), square = pow(a, 2), inverse = pow(a, -1)
