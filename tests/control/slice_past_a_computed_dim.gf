gradfuse 1
#! fill count: 0..2
#! fails window

input count: i64[]

n = size(count)
output y = unfold(iota(n, f32), [0], [5], [1], [1])
