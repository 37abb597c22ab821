gradfuse 1
# Steps that reduce a matrix either way, with a state that a grid of threads holds in one slot, in
# several, and not at all.
#! each F: f32 f64
#! grad last peaks: start x moves
#! run B=2 T=4 K=0,1,5,32,33,70
#! fill counts: 0..=T

input start: F[B, K]
input x: F[B, T, K]
input moves: F[K, K]
input counts: i32[B]

last, peaks = scan(carry h = start, each e = x, counts=counts) {
  down = logsumexp(reshape(h, [K, 1]) + moves, axes=[0])
  across = sum(tanh(moves * h), axes=[1])
  return tanh(down - across * 0.1) + e, across
}
output last, peaks
