gradfuse 1
#! each F: f16 f64
#! grad y: x
#! grad y_by_x: x
#! run H=3,8 W=5,37

input x: F[H, W]

windows = unfold(x, axes=[0, 1], sizes=[2, 3], steps=[3, 2], dilations=[1, 2])
output y = overlap_add(windows * windows, axes=[0, 1], lengths=[H, W], steps=[3, 2], dilations=[1, 2])
