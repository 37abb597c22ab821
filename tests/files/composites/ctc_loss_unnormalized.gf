gradfuse 1
#! grad loss: x
#! run B=3 T=1,23 L=4
#! fill labels: 1..6
#! fill frames: 0..=T
#! fill lengths: 0..=L

input x: f32[B, T, 6]
input labels: i64[B, L]
input frames: i64[B]
input lengths: i64[B]

output loss = ctc_loss(x, labels, frames, lengths, zero_infinity=true, normalize=false)
