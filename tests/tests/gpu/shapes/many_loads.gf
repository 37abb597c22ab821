gradfuse 1
# Each point loads 25 pixels and 25 taps, and the filter's gradient is 25 reductions.
#! grad y: x filter
#! no-spills
#! run N=2 H=3 W=9

input x: f32[N, 24, H, W]
input filter: f32[24, 1, 5, 5]

output y = silu(conv(x, filter, pads=[2, 2, 2, 2], group=24))
