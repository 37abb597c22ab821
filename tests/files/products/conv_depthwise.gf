gradfuse 1
#! each F: f16 f32
#! grad y: x w
#! run N=0,2 H=1,6 W=1,19

input x: F[N, 17, H, W]
input w: F[17, 1, 3, 5]
input twice: F[34, 1, 2, 2]

output y = conv(x, w, strides=[2, 1], pads=[1, 2, 1, 2], group=17)
output multiplied = conv(x, twice, dilations=[1, 2], auto_pad="SAME_UPPER", group=17)
