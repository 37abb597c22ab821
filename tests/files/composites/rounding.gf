gradfuse 1
#! each F: f16 f32 f64
#! run N=203
#! fill x: -9..9
#! sprinkle x: nan inf -inf -0.0 0.5 -0.5 1.5 2.5 -2.5 0.49999997 8388609.0
#! exact

input x: F[N]

output nearest = round(x), above = ceil(x)
