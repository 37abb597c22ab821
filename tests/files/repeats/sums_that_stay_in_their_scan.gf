gradfuse 1
# These terms are cast one by one, so no product may sum them first. `states` gives the file a repeat.
#! miniature
#! run T=40
#! fill whole: 5..9
#! fill x: 50..60

input whole: i32[T, 16]
input x: f32[T, 16]
input w: f32[16, 16]

zero = zeros([16, 16], f32)
output unwrapped = scan(carry g = zero, each e = whole) {
  return g + f32(contract(e * 9000, e * 1000, "m,n->mn"))
}
output finite = scan(carry g = zero, each e = x) {
  return g + f32(f16(contract(floor(e), floor(e), "m,n->mn")))
}
output states = scan(carry h = x[0] / 60, each e = x) {
  return tanh(h @ w * 0.1 + e / 60)
}
