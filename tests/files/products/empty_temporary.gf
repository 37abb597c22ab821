gradfuse 1
#! each F: f16 f32
#! run N=1,40
# No step writes the sums, since there are none.

input x: F[N, 0, 32, 3]
input w: F[32, 48]
input first: F[N, 5, 48]

output y = concat(first, matmul(sum(x * x, [3]), w), axis=1)
