gradfuse 1
#! each D: bf16 f32 bool
#! run H=2,7 W=5,40 K=1,3
#! exact

input x: D[H, W]
input like: D[K]

output frames = unfold(x, axes=[1], sizes=[K], steps=[2], dilations=[2])
output patches = unfold(x, axes=[1, 0], sizes=[2, 3], steps=[3, 1])
