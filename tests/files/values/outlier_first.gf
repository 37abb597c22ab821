gradfuse 1
# An outlier at the start of a row does not overflow its mean.
#! run T=1000

input rest: f32[2, T]

row = concat(broadcast(f32(1e36), [2, 1]), rest, axis=1)
y, mean, _ = layer_norm(row, axis=1, statistics=true)
check(abs(mean) < 1e36, i32(0), "the mean of row {0} overflows")
output mean
