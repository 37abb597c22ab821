gradfuse 1
#! each F: f32 f64
#! miniature
#! grad loss: hidden w bias
#! run B=0,3 T=7 L=2
#! fill labels: 1..40
#! fill frames: 5..=T
#! fill lengths: 0..=L

input hidden: F[B, T, 3]
input w: F[3, 400]
input bias: F[400]
input labels: i32[B, L]
input frames: i32[B]
input lengths: i32[B]

output loss = ctc_loss(hidden @ w + bias, labels, frames, lengths, reduction="sum")
