gradfuse 1
# A subnormal counts where it is magnified, be it a literal, an input, a weight or an exponential.
# Each stage reads the one before through a product, so that no two share a kernel and its mode.
#! fill tiny: 1e-44..1e-39
#! fill tiny64: 1e-320..1e-310
#! fill scores: -95..-88

input x: f32[8, 32]
input w: f32[32, 32]
input tiny: f32[8, 32]
input tiny64: f64[19]
input scores: f32[8, 32]

fn zeros_after(x, w) {
  return min(abs(matmul(x, w)), 0)
}

literal = log(zeros_after(x, w) + 1e-38)
data = log(zeros_after(literal, w) + tiny)
fixed = log(zeros_after(data, w) + f32(iota(32, i32) + 1) * 1e-20 * 1e-21)
underflow = log(exp(zeros_after(fixed, w) + scores))
quotient = tiny / max(zeros_after(underflow, w), 1e-40)
scaled = (zeros_after(quotient, w) + x * 1e-38) * 1e38 + 1
last = scan(carry total = zeros_after(scaled, w), steps=2) {
  return total + log(min(abs(total), 0) + 1e-40)
}

output literal, data, fixed, underflow, quotient, scaled, last
output wide = log(tiny64), power = pow(tiny64, 0.001), rest = fmod(1, tiny64) / tiny64
