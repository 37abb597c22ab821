gradfuse 1
#! each F: f32 f64
#! grad y: x
#! run N=0,1,70

input x: F[N]

output y = select(random_uniform(x, seed()) < 0.25, 0, x / 0.75) + random_normal(x, seed(), 1)
