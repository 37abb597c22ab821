gradfuse 1
# Winograd's transforms do not overflow on the lowest floats where the convolution does not.
#! sprinkle x: -3.4e38

input x: f32[1, 32, 4, 4]

filters = sin(reshape(iota(9216, f32), [32, 32, 3, 3]) * 1.7) * 0.01
output y = conv(x, filters, pads=[1, 1, 1, 1])
