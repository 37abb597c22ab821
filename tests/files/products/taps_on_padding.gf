gradfuse 1
# Most taps never meet these images. A weight there that is not finite still gives NaN.
#! each F: f32 f16
#! run N=1,2 H=1,2 W=1,9
#! sprinkle special: inf nan

input x: F[N, 3, H, W]
input w: F[5, 3, 5, 3]
input special: F[40, 3, 3, 1]

output y = conv(x, w, pads=[2, 1, 2, 1])
output strided = conv(x, w, pads=[5, 2, 4, 2], strides=[2, 3], dilations=[2, 1])
output spoilt = conv(x, special, pads=[1, 0, 1, 0])
