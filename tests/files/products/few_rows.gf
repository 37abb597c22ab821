gradfuse 1
#! grad y: q k
#! run T=0,1,3,4,5 S=70

input q: f32[2, T, 24]
input k: f32[2, S, 24]

w = reshape(sin(iota(24 * 150, f32)), [24, 150])
output y = softmax(q @ transpose(k, [0, 2, 1])) @ k
output projected = q[0] @ w
