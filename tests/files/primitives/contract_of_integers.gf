gradfuse 1
#! each I: u8 i64
#! run M=1,7 K=0,19 N=1,17

input a: I[M, K]
input b: I[K, N]

output y = contract(a, b, "mk,kn->mn")
