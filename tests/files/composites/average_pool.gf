gradfuse 1
#! each F: f16 f64
#! grad y: x
#! run N=0,2 H=2,7 W=3,36

input x: F[N, 2, H, W]

output y = average_pool(x, [3, 2], strides=[2, 1], pads=[1, 0, 1, 1])
output with_pads = average_pool(
  x, [2, 3], strides=[3, 2], pads=[0, 1, 0, 1], ceil_mode=true, count_include_pad=true
)
