gradfuse 1
#! run N=0,1,2 W=3,21
#! fill x zero: 0..256

input x: u8[N, 6, 5, W]
input zero: u8[]
input scale: f32[]
input scales: f32[20, 1, 1, 1]

filters = reshape(i8(iota(1080, i32) * 37), [20, 6, 3, 3])
each_channel = reshape(i8(iota(54, i32) * 91), [6, 1, 3, 3])
centred = i32(x) - i32(zero)
output dense = conv(f32(centred) * scale, f32(filters) * scales, pads=[1, 1, 1, 1])
output depthwise = conv(centred, i32(each_channel), group=6, pads=[1, 0, 1, 0], strides=[2, 1])
