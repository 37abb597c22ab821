gradfuse 1
#! each D: f16 bf16 f32 f64 i32 i64
#! each I: i32 i64
#! run N=0,1,3 C=0,1,19 K=0,1,21
#! fill at: -2..22
#! sprinkle at: 0 -2147483648 4294967297

input x: D[N, C]
input at: I[N, C]
input like: bool[K]

output columns = scatter_add(x, at, axis=1, length=K), rows = scatter_add(x, at, axis=0, length=K)
output most = scatter_max(x, at, axis=1, length=K), least = scatter_min(x, at, axis=0, length=K)
