gradfuse 1
# Short rows that pass through shared memory, in blocks whose last rows are missing.
#! each F: f16 f32
#! grad y z: x w b
#! run N=0,1,101 C=1,9,57
#! run N=1100 C=21

input x: F[N, 3, C]
input w: F[C]
input b: F[C]

output y = layer_norm(x, w, b)
output z = softmax(x + strided_slice(x, axes=[2], starts=[-1], steps=[-1]))
