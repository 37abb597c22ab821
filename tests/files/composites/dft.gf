gradfuse 1
#! each F: f32 f64
#! grad dense factored prime: x
#! run N=0,2

input x: F[N, 131, 1]

output dense = dft(x, length=12), factored = dft(x, length=160, onesided=true), prime = dft(x)
