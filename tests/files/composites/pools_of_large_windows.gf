gradfuse 1
#! grad largest mean strided: x
#! run H=1,9 W=7,21

# The first two are reduced one axis after another. The last has taps that no step divides.
input x: f32[1, 2, H, W]

output largest = max_pool(x, [7, 6], pads=[3, 3, 3, 2])
output mean = average_pool(x, [5, 7], strides=[1, 2], dilations=[2, 1], pads=[4, 3, 4, 3])
output strided = average_pool(x, [1, 7], strides=[2, 3], ceil_mode=true)
