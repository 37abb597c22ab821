gradfuse 1
#! each F: f16 f64
#! grad batched outer inner: a
#! run B=0,2 M=1,5 K=0,3 N=1,17

input a: F[B, M, K]
input b: F[K, N, B]
input v: F[N]

output batched = contract(a, b, "bmk,knb->nbm")
output outer = contract(v, a, "n,bmk->mnkb"), inner = contract(a, a, "bmk,bmk->b")
