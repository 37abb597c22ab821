gradfuse 1
# Powers become products only after autodiff, so their gradients are finite at 0 and near overflow.
#! grad half inverse: x
#! fill x: 1e-6..3e-6
#! sprinkle x: 0
#! sprinkle wild: nan inf -inf 0 -0.0

input x: f32[19]
input wild: f32[67]

output half = pow(x, 1.5), inverse = pow(x, -4)
output root = pow(wild, 0.5), odd = pow(wild, -2.5), high = pow(wild, 7)
