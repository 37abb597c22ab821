gradfuse 1
# A convolution from the middle of a residual network.
#! each F: f32 f16 bf16
#! grad y: x w b
#! run N=2 C=16 H=6 W=6
#! run N=32 C=128 H=28 W=28
#! fill w: -0.05..0.05

input x: F[N, C, H, W]
input w: F[C, C, 3, 3]
input b: F[C]

output y = silu(conv(x, w, b, pads=[1, 1, 1, 1]))
