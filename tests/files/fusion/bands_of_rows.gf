gradfuse 1
# A band ends early at the end of a run, and of a task.
#! each F: bf16 f32
#! miniature
#! run B=2 T=0,1,8,19 C=1,33,100

input x: F[B, T, C]
input scale: F[C]
input shift: F[B, 1, C]

y = x * (scale * shift) + shift
output scaled = y, sums = sum(y, axes=[0, 1]), peaks = reduce_max(y, axes=[1])
