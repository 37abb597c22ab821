gradfuse 1
#! each D: f32 f64 i32 i64
#! run N=1,203
#! sprinkle a b: nan inf -inf 0 -1 1e30 -12345678
#! exact

input a: D[N]
input b: D[N]

output truncated = fmod(a, b), floored = mod(a, b), signs = sign(a)
