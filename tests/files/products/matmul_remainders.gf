gradfuse 1
# Rows and columns that leave parts of a register tile empty.
#! grad y: a b
#! run M=1,5,7,13 K=9 N=1,15,17,50,65,100
#! run M=0,3 K=0,2 N=0,3
#! run M=13 K=70 N=65

input a: f32[M, K]
input b: f32[K, N]
input bias: f32[N]

output y = relu(matmul(a, b) + bias)
