gradfuse 1
#! grad y: x
#! run N=0,5

# Each form of annotation, and an alias, as in a saved graph.
input x: f64[N, 3]

a = tanh(x)  at "model.gf":4
b = a * x  at "/encoder/Mul \"2\""
c = scan(carry total = broadcast(f64(0), [3]), each row = b) {
  next = total * 0.5 + row  at gradient "model.gf":7
  return next
}  at gradient "Scan c"
y = exp(c)  at gradient
output y, b
alias x with b
