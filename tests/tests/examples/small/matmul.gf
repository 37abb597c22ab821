gradfuse 1
input x: f16[12, 16]
input w: f16[16, 16]
input b: f16[16]

product = matmul(x, w)
output y = max(product + b, 0)
