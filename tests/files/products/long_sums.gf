gradfuse 1
# More terms than registers sum in one go, in one loop and in several, and few results.
#! run N=0,3 T=2100
#! run N=1 T=0,1281

input x: f32[N, T, 5]
input y: f32[N, T, 17]

output across_samples = contract(x, y, axes="ntc,ntm->cm"), each = contract(x, y, axes="ntc,ntm->ncm")
