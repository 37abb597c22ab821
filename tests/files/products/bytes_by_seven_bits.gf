gradfuse 1
#! each A: u8 i8
#! run M=1,7,40
#! fill zero: -128..256
#! fill a: 254..256
#! exact

input a: A[M, 9]
input zero: A[]
weight narrow: i8[9, 2] = [64, -64, 64, -64, 64, -64, 64, -64, 3, 0, -7, 1, 64, 64, 64, -64, 5, 6]
weight wider: i8[9, 2] = [65, -65, 65, -65, 64, -64, 64, -64, 3, 0, -7, 1, 64, 64, 64, -64, 5, 6]

centred = i32(a) - i32(zero)
output y = centred @ i32(narrow), z = centred @ i32(wider)
