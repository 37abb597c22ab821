gradfuse 1
#! each F: f16 f32 f64
#! grad loss other: x
#! run B=0,3 T=0,1,5 U=0,1,4 V=2,7
#! run B=2 T=21 U=35 V=19
#! fill labels: 1..V
#! fill frames: 0..=T
#! fill lengths: 0..=U

input x: F[B, T, U + 1, V]
input labels: i32[B, U]
input frames: i32[B]
input lengths: i32[B]

output loss = rnnt_loss(x, labels, frames, lengths, zero_infinity=true)
output other = rnnt_loss(transpose(x, [1, 0, 2, 3]), labels - 1, frames, lengths, blank=-1, time_major=true,
  reduction="mean", zero_infinity=true, normalize=false)
