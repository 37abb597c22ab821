gradfuse 1
input x: f32[N, C]

output y = x / reduce_sum(x, [1])
