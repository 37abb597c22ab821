gradfuse 1
# Rows of whole cache lines are streamed however short they are.
#! each F: f16 f32 f64
#! run N=140001
#! exact

input x: F[N, 33]

output y = strided_slice(x, axes=[1], starts=[-2], steps=[-1])
