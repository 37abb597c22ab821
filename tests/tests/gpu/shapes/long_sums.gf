gradfuse 1
# Several blocks share each sum of the weights' gradient, whose terms have three digits.
#! each F: f32 bf16 f64
#! grad y: w
#! run N=0,5 H=19 W=23

input x: F[N, 3, H, W]
input w: F[8, 3, 3, 2]

output y = conv(x, w, strides=[1, 2], pads=[1, 0, 1, 1])
