gradfuse 1
# The gradient compares the products with their maxima, so it must make both again.
#! each F: f32 f64
#! miniature
#! grad y: queries keys
#! run N=13 M=1,9

input queries: F[N, 3]
input keys: F[3, M]

best = reduce_max(queries @ keys, [1])
output y = best / sqrt(sum(best * best))
