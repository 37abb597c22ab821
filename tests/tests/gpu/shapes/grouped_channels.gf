gradfuse 1
# A fixed count of groups, along one axis and along two, with results that are outputs too.
#! grad y: x scale
#! run N=0,1,37 H=1,50
#! run N=2 H=8200

input x: f32[N, 3, 2, H]
input scale: f32[3]

peak = reduce_max(x, [0, 3])
output y = batch_norm(x, scale, training=true)
output z = x - peak
output peaks = peak * 2
