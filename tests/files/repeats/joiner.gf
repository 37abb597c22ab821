gradfuse 1
#! each F: f32 f64 bf16
#! miniature
#! grad loss: encoded predicted w
#! run B=2 T=5 U=0,3
#! fill labels: 1..17
#! fill frames: 1..=T
#! fill lengths: 0..=U

input encoded: F[B, T, 12]
input predicted: F[B, U + 1, 12]
input w: F[12, 17]
input labels: i32[B, U]
input frames: i32[B]
input lengths: i32[B]

output loss = rnnt_loss(tanh(encoded[:, :, None] + predicted[:, None]) @ w, labels, frames, lengths)
