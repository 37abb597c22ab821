gradfuse 1
# The open rows are taken to be many, which leads to the largest tiles. The gradients have their
# factors in the other orders.
#! each F: f32 f16 bf16
#! grad y: x w
#! run M=131

input x: F[M, 136]
input w: F[136, 248]
input bias: F[248]

output y = tanh(matmul(x, w) / 16 + bias)
