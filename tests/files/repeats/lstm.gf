gradfuse 1
#! each F: f32 f64 f16
#! each BACKWARDS: false true
#! miniature
#! grad states: x w first
#! run B=0,1,7 T=0,4
#! fill lengths: 0..=T
#! fill w: -0.3..0.3

input x: F[B, T, 36]
input w: F[36, 9]
input first: F[B, 9]
input lengths: i32[B]

last, _, states = scan(carry h = first, carry c = first, each frame = x, counts=lengths, reverse=BACKWARDS) {
  i, f, g, o = split(frame + w @ h, 4)
  c = sigmoid(f) * c + sigmoid(i) * tanh(g)
  h = sigmoid(o) * tanh(c)
  return h, c, h
}
output states, last
