gradfuse 1
#! each F: f32 f64
#! grad y: x w
#! run H=3,10 W=4,21

input x: F[2, 6, H, W]
input w: F[34, 3, 2, 3]

output y = conv(x, w, strides=[3, 2], dilations=[2, 2], pads=[0, 2, 1, 0], group=2)
