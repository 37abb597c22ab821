gradfuse 1
# Factors that are computed, and so are rounded on their way into each product.
#! each F: f16 bf16
#! grad y: x w
#! run N=1,2 T=3,21

input x: F[N, 17, T]
input w: F[17, 17, 3]
input head: F[17, 5]

hidden = conv(x * x, w, pads=[1, 1]) * 0.125
output y = matmul(transpose(relu(hidden), [0, 2, 1]), head)
