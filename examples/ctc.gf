gradfuse 1
# The CTC loss of a ragged batch. One program serves every B, T, C and L.

input logits: f32[B, T, C]
input labels: i32[B, L]
input logit_lengths: i32[B]
input label_lengths: i32[B]

output loss = ctc_loss(logits, labels, logit_lengths, label_lengths, blank=0, reduction="mean")
