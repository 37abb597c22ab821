gradfuse 1
# The first half of a transformer's feed-forward layer.
#! each F: f32 f16 bf16
#! grad y: x w b
#! run M=40 K=48 N=72
#! run M=4096 K=768 N=3072
#! fill w: -0.05..0.05

input x: F[M, K]
input w: F[K, N]
input b: F[N]

output y = gelu(matmul(x, w) + b)
