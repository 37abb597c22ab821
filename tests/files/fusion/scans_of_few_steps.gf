gradfuse 1
#! run B=1,3

input one: f64[B, 1, 7]
input two: f64[B, 2, 7]
input three: f64[B, 3, 7]

output of_one = prod(one, [1]), of_two = prod(two, [1]), of_three = prod(three, [1])
