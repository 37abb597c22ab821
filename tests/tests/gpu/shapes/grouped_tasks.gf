gradfuse 1
# Tasks in a group for each channel, whose prologues combine that channel's partial sums.
#! each F: f32 f16
#! grad y: x scale bias
#! run N=0,1,5 C=3 H=0,1,70
#! run N=2 C=0,1 H=300
#! run N=300 C=2 H=33
#! run N=2 C=2 H=9001

input x: F[N, C, H]
input scale: F[C]
input bias: F[C]

output y = tanh(batch_norm(x, scale, bias, training=true))
