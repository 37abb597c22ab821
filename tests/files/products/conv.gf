gradfuse 1
#! each F: f16 f32 f64
#! grad y: x w bias
#! run N=0,1 C=0,3 H=1 W=1,7 M=1,17
#! run N=2 C=5 H=5 W=13 M=17

input x: F[N, C, H, W]
input w: F[M, C, 3, 3]
input bias: F[M]

output y = conv(x, w, bias, pads=[1, 1, 1, 1])
