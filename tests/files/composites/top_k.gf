gradfuse 1
#! each F: f16 f32 f64
#! grad best ordered: x
#! run N=0,3 C=3,17,70

input x: F[N, C]

best, places = top_k(x, 3)
ordered, order = top_k(x, smallest=true)
output best, places, ordered, order
