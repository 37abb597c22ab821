gradfuse 1
#! each F: f16 f32 f64
#! grad along across clipped halves: x
#! grad clipped: limit
#! run N=0,1,3 T=1,2,37

input x: F[N, T, 6]
input limit: F[6]

first, second = split(x, 2, axis=-1)
head, tail = split(x, lengths=[1, T - 1], axis=1)
output along = cumsum(x), across = cumsum(x, 1, exclusive=true, reverse=true)
output clipped = clip(x, -1, limit), raised = clip(x, 0.5)
output halves = unsqueeze(first * second, [0, -1]), head = squeeze(head, 1), tail
