gradfuse 1
#! each F: f32 f64
#! grad gain: x
#! run B=0,4 T=0,1,9 C=2,19 L=0,1,4
#! run B=2 T=70 C=37 L=33
#! fill labels: 1..C
#! fill frames: 0..=T
#! fill lengths: 0..=L

input x: F[B, T, C]
input labels: i32[B, L]
input frames: i32[B]
input lengths: i32[B]

path, scores = ctc_align(x, labels, frames, lengths)
output path, scores, gain = select(path >= 0, scores, 0)
