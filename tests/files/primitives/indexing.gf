gradfuse 1
#! grad taken stepped summed: x
#! run N=1,4 T=2,19 K=0,5
#! fill picks: -2..2

input x: f32[N, T, 6]
input picks: i32[K, 2]

output taken = x[:, picks], stepped = x[-1, ::-2, None, 1:T]
output summed = scan(carry h = zeros([N, 6]), each e = x, batch=[N]) { return h[::-1] + e[0] * e }
