gradfuse 1
#! each F: f16 bf16 f32 f64
#! run N=0,3 C=1,70

input like: F[N, C]
input key: i64[]

output uniform = random_uniform(like, key), normal = random_normal(like, key, 1)
