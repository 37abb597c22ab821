gradfuse 1
#! grad y: x w scale
#! run N=1,2 H=3 W=2,11

input x: f32[N, 17, H, W]
input w: f32[17, 17, 3, 3]
input scale: f32[17]

output y = silu(batch_norm(conv(x, w, pads=[1, 1, 1, 1]), scale, training=true) + x)
