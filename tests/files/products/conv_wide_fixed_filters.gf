gradfuse 1
# 3x3 convolutions that the host runs by Winograd's method: one chunk of channels and several, odd
# sides, more patches than one block has, groups, and a last panel that is not full.
#! run N=0,2 H=1 W=4
#! run N=1 H=15 W=13

fn filters(shape, count) {
  return sin(reshape(iota(count, f32), shape) * 1.7) * 0.1
}

input x: f32[N, H, W, 32]

image = transpose(x, [0, 3, 1, 2])
wide = relu(conv(image, filters([128, 32, 3, 3], 36864), pads=[1, 1, 1, 1]))
grouped = conv(wide, filters([50, 64, 3, 3], 28800), pads=[2, 0, 0, 2], group=2)
output grouped, y = conv(wide, filters([32, 128, 3, 3], 36864), pads=[1, 1, 1, 1]) + image
