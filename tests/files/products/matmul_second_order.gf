gradfuse 1
#! each F: f64
#! grad y: a
#! grad y_by_a: a b
#! run M=5 K=7 N=17

input a: F[M, K]
input b: F[K, N]

output y = tanh(matmul(a, b))
