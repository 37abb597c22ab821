gradfuse 1
#! grad y: x w
#! run H=1,8 W=1,9

# So many taps pay for a copy with the channels last.
input x: f32[2, 17, H, W]
input w: f32[17, 1, 7, 6]

output y = conv(x, w, group=17, pads=[3, 3, 3, 2], strides=[2, 1])
