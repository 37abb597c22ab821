gradfuse 1
#! run A=0 B=1
#! run A=3 B=2

# With A = 0 nothing writes the row's shared memory, so its load must stay under its guard.
input x: f64[B, min(A, 1)]
input a: f64[B, A]
input b: f64[A, 1]
output product = a @ b
output scores = log_softmax(x, 0)
