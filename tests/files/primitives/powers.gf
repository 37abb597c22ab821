gradfuse 1
#! each F: f16 f64
#! grad y: a b
#! grad y_by_a: a b
#! run N=0,37
#! fill a: 0.5..2

input a: F[N]
input b: F[N]

output y = pow(a, b) + pow(sin(b), 3) * cos(a)
