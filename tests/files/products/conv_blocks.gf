gradfuse 1
# A small image model with constant weights, whose layouts and batch norms are settled once.
#! run N=0,1,2 H=1,9 W=2,14

fn numbers(shape, count, size) {
  return sin(reshape(iota(count, f32), shape) * 1.7) * size
}

fn normed(x) {
  c = length(x, 1)
  wave = numbers([c], c, 0.5)
  return batch_norm(x, wave + 1, wave, wave * wave, 1 - wave)
}

input x: f32[N, 3, H, W]
weight gate_bias: f32[1] = [0.25]

stem = conv(x, numbers([20, 3, 3, 3], 540, 0.3), strides=[1, 2], pads=[1, 1, 1, 1])
stem = max_pool(relu(normed(stem)), [3, 3], strides=[2, 1], pads=[1, 1, 1, 1])
residual = conv(stem, numbers([20, 20, 3, 3], 3600, 0.1), pads=[1, 1, 1, 1])
block = relu(normed(residual) + stem)

depthwise = silu(normed(conv(block, numbers([20, 1, 3, 3], 180, 0.4), pads=[1, 1, 1, 1], group=20)))
pooled = mean(depthwise, [2, 3], keep_dims=true)
gate = sigmoid(conv(pooled, numbers([20, 20, 1, 1], 400, 0.2)) + gate_bias)
wide = conv(concat(depthwise * gate, stem, axis=1), numbers([65, 40, 1, 1], 2600, 0.2))
output block, y = resize(normed(wide), scales=[1, 1, 2, 2])
