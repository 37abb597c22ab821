gradfuse 1
# A band of rows is streamed only if each begins on a cache line.
#! run B=3 H=57 W=257 C=50,48

input x: f32[B, H, W, C]
input scale: f32[C]
input shift: f32[C]

output y = x * (scale * shift)
