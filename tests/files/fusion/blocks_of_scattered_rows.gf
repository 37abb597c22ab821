gradfuse 1
# Rows that share their indices run in blocks, whose length shrinks as the rows grow.
#! run B=2 T=3,21 C=5,600,4100 K=37
#! fill wanted: -2..C

input x: f32[B, T, C]
input updates: f32[B, T, K]
input wanted: i32[B, 1, K]

shared = broadcast(wanted, [B, T, K])
output y = softmax(x) + scatter_add(updates, shared, axis=2, length=C)
output picked = gather(log_softmax(x), shared, axis=2)
