gradfuse 1
#! each COLUMNS: 15 50 100
#! run M=0,1,7,45

input x: f32[M, 33]
w = sin(reshape(iota(33 * COLUMNS, f32), [33, COLUMNS]))
bias = cos(iota(COLUMNS, f32))

hidden = gelu(matmul(x, w) + bias)
output hidden, y = x + matmul(hidden, transpose(w, [1, 0]))
