gradfuse 1
# A lone matrix product flushes nothing.
#! fill x: 1e37..1e38
#! fill w: 1e-40..1e-39

input x: f32[8, 32]
input w: f32[32, 32]

output y = matmul(x, w)
