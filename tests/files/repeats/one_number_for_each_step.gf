gradfuse 1
#! grad y: x
#! run A=1,3 B=1,2 T=2,5 D=1,4
#! fill counts: 1..=T
#! miniature

input x: f32[B, T, A, 9, D]
input start: f32[B, A, 9, D]
input w: f32[D, D]
input counts: i32[B]

last, y = scan(carry h = start, each e = x, reverse=true, counts=counts) {
  mixed = h @ w * 0.1 + e
  return h * 0.5 + tanh(sum(mixed)), mixed
}
output y
