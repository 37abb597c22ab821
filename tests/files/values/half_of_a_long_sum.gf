gradfuse 1
#! run N=0,3,100

input x: f16[N, 5, 33]

output y = broadcast(tanh(sum(x)), [1, 33])
