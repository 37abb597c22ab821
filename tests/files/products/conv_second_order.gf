gradfuse 1
#! each F: f64
#! grad y: x
#! grad y_by_x: x w
#! run T=3,14

input x: F[2, 3, T]
input w: F[5, 3, 3]

output y = tanh(conv(x, w, strides=[2], pads=[1, 0]))
