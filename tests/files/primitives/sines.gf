gradfuse 1
#! each F: f32 f64
#! run N=1,203
#! fill x: -50..50
#! sprinkle x: nan inf -0.0 200000.5 -3e9 1e22 -3e38

input x: F[N]

output sine = sin(x), cosine = cos(x)
