gradfuse 1
#! each F: f16 f64
#! grad y: x
#! run N=0,2 H=1,6 W=4,35

input x: F[N, 3, H, W]

output y = max_pool(x, [3, 2], strides=[2, 2], dilations=[1, 2], pads=[1, 0, 1, 0], ceil_mode=true)
