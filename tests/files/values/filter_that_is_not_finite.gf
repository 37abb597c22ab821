gradfuse 1
#! run N=0,2 T=1,2,9

input x: f32[N, 2, T]
weight w: f32[2, 2, 4] = [nan, 1, 2, 3, 4, 5, 6, 7, 1, 2, 3, 4, 5, 6, 7, nan]

# The first tap never reaches the last elements, nor the last tap the first.
output y = conv_transpose(x, w, strides=[2]), dense = conv_transpose(x, w)
