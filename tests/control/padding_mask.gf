gradfuse 1
#! each F: f32 f64
#! grad y: x
#! run B=1,3 T=0,1,9,70
#! fill lengths: 0..=T

input x: F[B, T]
input lengths: i64[B]

longest = size(amax(lengths))
y = select(iota(longest, i64) < lengths[:, None], exp(x[:, :longest]), 0)
output y
