gradfuse 1
# A weight's gradient, whose left factor is packed since its terms lie 2 KiB apart. With many
# terms, each task keeps the sums of several panels between its turns.
#! run T=0,5
#! run T=1300

input x: f32[T, 512]
input y: f32[T, 260]

output product = contract(strided_slice(x, ends=[17], axes=[1]), y, axes="tk,tn->kn")
