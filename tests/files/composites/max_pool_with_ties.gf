gradfuse 1
#! grad y: x
#! run H=2,5 W=3,20
#! sprinkle x: 2.0 2.0 -inf

input x: f32[2, 2, H, W]
input bytes: i8[1, 2, W]

y, places = max_pool(x, [2, 3], auto_pad="SAME_LOWER", strides=[1, 2], indices=true)
_, by_columns = max_pool(x, [2, 2], indices=true, storage_order=1)
output y, places, by_columns, pooled = max_pool(bytes, [3], pads=[2, 1])
