gradfuse 1
#! each F: f16 f32 f64
#! grad y: x w
#! run N=0,1,2,5 C=1,19

input x: F[N, C]
input w: F[C, C]

y, rows = if(sum(x) > 0) {
  inner = if(amax(x) > 1.5) { return tanh(x) } else { return x * x }
  return inner @ w, x[:1]
} else {
  return exp(x), concat(x, x, axis=0)
}
output y, rows
