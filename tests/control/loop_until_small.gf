gradfuse 1
#! each F: f32 f64
#! grad y: x
#! run N=0,1,4,33

input x: F[N]

y = while(sum(x * x) > 0.1, carry v = x) {
  half = sin(v) * 0.6
  return sum(half * half) > 0.1, half
}
output y
