gradfuse 1
#! each D: f32 i32
#! run B=2 T=1,8,19 C=1,17,48,49 K=5,37
#! fill wanted: -2..52

input x: D[B, T, C]
input narrow: D[B, T, 33]
input updates: D[B, T, K]
input wanted: i32[B, 1, K]

shared = broadcast(wanted, [B, T, K])
output picked = gather(x, shared, axis=2), few = gather(narrow, shared, axis=2)
output added = scatter_add(updates, shared, axis=2, length=C) * 2
