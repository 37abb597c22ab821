gradfuse 1
# Short rows that lie in several pieces, one in each sample.
#! each F: f16 f32
#! grad y: x w b
#! run N=1,4,19 H=3,7

input x: F[N, 66, H, H]
input w: F[66]
input b: F[66]

output y = silu(group_norm(x, w, b, groups=33))
