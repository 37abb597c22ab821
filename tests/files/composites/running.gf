gradfuse 1
#! each F: f16 f32 f64
#! grad product log_sum: x
#! run N=0,3 T=0,1,9

input x: F[N, T]

output product = cumprod(x, 1, exclusive=true), log_sum = logcumsumexp(x, 1, reverse=true)
