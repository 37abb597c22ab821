gradfuse 1
#! grad sequence: x w
#! grad volume: voxels filters
#! run T=0,1,8,51 D=1,4

input x: f32[1, 4, T]
input w: f32[50, 4, 4]
input voxels: f32[1, 2, D, 3, 5]
input filters: f32[15, 2, 2, 3, 2]

output sequence = conv(x, w, strides=[3], auto_pad="SAME_UPPER")
output volume = conv(voxels, filters, strides=[2, 1, 1], auto_pad="SAME_LOWER")
