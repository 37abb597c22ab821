gradfuse 1
#! each F: f32 f16 f64
#! miniature
#! grad y: q k v
#! run B=0,2 T=1,9 S=0,7
#! fill lengths: 1..9

input q: F[B, 3, T, 4]
input k: F[B, 3, S, 4]
input v: F[B, 3, S, 4]
input lengths: i32[B]

is_key = iota(S, i32) < lengths[:, None, None, None]
output y = softmax(select(is_key, contract(q, k, "bhqd,bhkd->bhqk") / 2, -inf)) @ v
