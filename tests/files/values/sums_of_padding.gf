gradfuse 1
# A weight of 0 keeps a row of lowest floats out of a sum and of its gradient, and a NaN that enters
# a norm reaches the sum of its result.
#! grad masked: scale
#! fill padding: -3.4e38..-3.3e38
#! sprinkle x: nan

input padding: f32[2, 6]
input scale: f32[2, 1]
input x: f32[9, 3]
input skip: f32[9, 3]
weight zeros: f32[2, 1] = [0, 0]

output weighted = sum(padding * zeros, axes=[1]), shrunk = sum(padding / 100, axes=[1])
output masked = padding * (scale * 0.25) * zeros
output residual = mean(layer_norm(x) + skip, axes=[1])
