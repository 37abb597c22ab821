gradfuse 1
# A convolution in the layout that the inner layers of a model get.
#! each F: f32 f16 bf16
#! grad y: x w b
#! run N=2 C=16 H=6 W=6
#! run N=32 C=128 H=28 W=28
#! fill w: -0.05..0.05

input x: F[N, H, W, C]
input w: F[C, 3, 3, C]
input b: F[C]

planes = conv(transpose(x, [0, 3, 1, 2]), transpose(w, [0, 3, 1, 2]), b, pads=[1, 1, 1, 1])
output y = transpose(planes, [0, 2, 3, 1])
