gradfuse 1
# What reaches floor, ceil, round, a comparison or a cast to an integer is rounded as it is written:
# no literals are joined, no division becomes a product, no FMA forms, and no scale enters the weights.
#! exact
#! fill n: 1..=9

input n: i32[8, 1]

k = f32(n)
count = matmul(broadcast(k, [8, 100]), broadcast(f32(1), [100, 32]) + f32(iota(32, i32) / 32))
_, each_step = scan(carry length = k * 24000, steps=2) {
  return length + 24000, ceil(length / 24000 * 100)
}

output frames = ceil(k * 24000 / 24000 * 100), each_step
output mask = f32(iota(9, i32) * 100) < k * 24000 / 24000 * 100
output spread = ceil(broadcast(k * 24000, [8, 3]) / 24000 * 100)
output by_root = floor(k * 41 * f32(iota(9, i32)) / sqrt(k * k * 1681))
output whole = floor(k * 100 * 0.01 - k), equal = k * 10 * 0.1 - k == 0
output counted = i64(count * 0.01), magic = (count * 0.003 + 12582912) - 12582912
output never_nan = sqrt((k * 0.1) * (k * 0.1) - (0.1 * k) * (0.1 * k))
output shifted_mask = f32(iota(9, i32) * 100) + 100 < k * 24000 / 24000 * 100
output signed_mask = k * 24000 / 24000 * 100 - f32(iota(9, i32) * 100) > 0
output summed_under_root = sqrt(sum(broadcast((k * 0.1) * (k * 0.1), [8, 3]) - (0.1 * k) * (0.1 * k), axes=[1]))
