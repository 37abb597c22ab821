gradfuse 1
input x: f16[1, 8, 8]
input w: f16[16, 8, 3]

output y = conv(x, w)
