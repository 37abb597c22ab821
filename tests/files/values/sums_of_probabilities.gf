gradfuse 1
# Each spelling takes the short logarithm of 1 plus a fraction, but for the last.
#! run N=1000
#! fill a: -12..12
#! sprinkle a: -inf inf nan 0
#! sprinkle b: -inf inf nan 0

input a: f32[N]
input b: f32[N]

output composite = logaddexp(a, b)
output by_distance = max(a, b) + log1p(exp(-abs(a - b)))
output by_order = max(a, b) + log(1 + exp(min(a, b) - max(a, b)))
output unbounded = log1p(exp(max(a, b) - min(a, b)))
