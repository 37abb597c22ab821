gradfuse 1
# Long rows that are dealt to the blocks in turn, whose threads keep the sums of columns in registers.
#! each F: f32 f16
#! grad y: x w b
#! run B=2 T=19 C=1027,4096
#! run B=3 T=0,6 C=4098
#! run B=1 T=35 C=8191

input x: F[B, T, C]
input w: F[C]
input b: F[C]

output y = layer_norm(x, w, b)
