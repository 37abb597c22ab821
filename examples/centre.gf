gradfuse 1
# The example that docs/architecture.md follows through the compiler.
input x: f32[4096, 512]

mean = reduce_sum(x, [1]) / 512
output y = tanh(x - mean)
