gradfuse 1
# An infinite input reaches only the results of its own windows, and a divisor of 0 is not folded
# into weights.
#! sprinkle x: inf
#! run W=9

input x: f32[2, 2, W]
input rows: f32[3, 4]
weight filters: f32[2, 1, 3] = [1, 2, 3, 4, 5, 6]
weight w: f32[4, 2] = [1, -2, 3, -4, -5, 6, 7, -8]
weight divisors: f32[2] = [0, 1]

output y = conv_transpose(x, filters, strides=[2]), gate = sigmoid(matmul(rows, w) / divisors)
