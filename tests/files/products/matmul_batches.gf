gradfuse 1
#! each F: f16 bf16 f64
#! grad y: a b
#! run B=0,2 M=1,13 K=5,18 N=17

input a: F[B, 1, M, K]
input b: F[3, K, N]
input v: F[K]

output y = matmul(a, b), of_vector = matmul(v, b), by_vector = matmul(a, v)
