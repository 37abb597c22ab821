gradfuse 1
#! grad y: x
#! run B=1,2 T=1,21

input x: f32[B, T, 3, 2, 8]

parts = transpose(x, [2, 0, 3, 1, 4])
q = strided_slice(parts, [0], [1], drop=[0])
k = strided_slice(parts, [1], [2], drop=[0])
v = strided_slice(parts, [2], [3], drop=[0])
scores = softmax(matmul(q, transpose(k, [0, 1, 3, 2])) * 0.35)
output y = reshape(transpose(matmul(scores, v), [0, 2, 1, 3]), [B, T, 16])
