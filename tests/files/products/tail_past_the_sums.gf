gradfuse 1
# The epilogue loads 16 lanes from a block of 12 sums.
#! run A=2 D=3
#! grad y0: v1
input v1: f64[1, A, D, 11]
input v2: f64[11]
input v3: f64[11]
v7 = reshape(f64(sin(iota(693, f64) * 233)), [11, 63])
v4, v5, v6 = batch_norm(v1, v2, v3, v3, abs(v2), training=true, channels_last=true)
v8 = contract(v6, v7, "a,am->m")
output y0 = v8
