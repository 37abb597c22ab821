gradfuse 1
#! each F: f32 f64
#! grad rows: x
#! grad rows_by_x: x
#! run N=1,3 C=1,9

input x: F[N, 2, C]

output rows = prod(x, axes=[0, 2]), all = prod(i32(x * 9))
output first = argmin(floor(x)), last = argmax(floor(x), axis=0, last=true)
