gradfuse 1
#! fill count: 0..=0

input count: i64[]
input x: f32[3]

n = size(count)
unused = argmax(x[:n], 0)
output y = x[:n]
