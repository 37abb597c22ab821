gradfuse 1
#! each F: f32 f64
#! grad states: x w
#! run B=0,3 T=1,4 C=1,17
#! fill lengths: 0..=T
#! fill w: -0.3..0.3

input x: F[B, T, C]
input w: F[C, C]
input lengths: i32[B]

_, states = scan(carry h = broadcast(F(0), [B, C]), each frame = x, counts=lengths) {
  next = tanh(matmul(h, w) + frame)
  return next, next
}
output states
