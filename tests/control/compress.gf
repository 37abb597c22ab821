gradfuse 1
#! each F: f32 f64
#! grad kept: x
#! run N=0,1,40 C=0,3

input x: F[N, C]
input keep: bool[N]

kept = softmax(compress(x, keep, 0), 0)
output kept
