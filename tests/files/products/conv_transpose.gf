gradfuse 1
#! each F: f32 f64
#! grad y: x w bias
#! run N=0,2 H=1,4 W=1,7

input x: F[N, 6, H, W]
input w: F[6, 5, 3, 2]
input bias: F[10]
input apart: F[6, 17, 2, 2]

output y = conv_transpose(
  x, w, bias, strides=[2, 3], dilations=[1, 2], pads=[1, 1, 1, 0], output_padding=[1, 2], group=2
)
output doubled = relu(conv_transpose(x, apart, strides=[2, 2]))
