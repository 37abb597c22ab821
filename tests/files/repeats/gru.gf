gradfuse 1
# Two products in turn, with parts of one weight for each direction. The padding holds NaN.
#! each F: f32 f64
#! miniature
#! grad states: x w
#! run B=3 T=5
#! fill lengths: 0..=T
#! fill w: -0.3..0.3

input x: F[2, B, T, 8]
input w: F[2, 1, 8, 16]
input lengths: i32[2, B]

padded = select(iota(T, i32)[:, None] < lengths[..., None, None], x, nan)
zero = broadcast(F(0), [2, B, 8])
_, states = scan(carry h = zero, each frame = padded, with u = broadcast(w, [2, B, 8, 16]), counts=lengths) {
  gate = sigmoid(frame + h @ u[:, :8])
  next = h + gate * (tanh((gate * h + frame) @ u[:, 8:]) - h)
  return next, next
}
output states
