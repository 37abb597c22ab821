gradfuse 1
#! each F: f16 f64
#! grad nearest linear: x
#! run H=1,5 W=2,19

input x: F[2, H, W]

output doubled = resize(x, scales=[1, 2, 2])
output nearest = resize(x, sizes=[W, 7], axes=[1, 2], nearest_mode="ceil")
output linear = resize(x, scales=[1, 1.5, 0.6], mode="linear")
