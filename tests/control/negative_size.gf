gradfuse 1
#! fill count: -5..0
#! fails negative

input count: i64[]

n = size(count)
output y = iota(n, f32)
