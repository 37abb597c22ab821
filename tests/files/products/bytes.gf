gradfuse 1
#! each A: u8 i8
#! each B: i8 u8
#! run M=0,1,7,40 K=0,1,3,64,131
#! fill a b za zb: -128..256
#! sprinkle a b: 255 127 -128
#! exact

input a: A[M, K]
input b: B[K, 37]
input za: A[]
input zb: B[37]

output y = (i32(a) - i32(za)) @ (i32(b) - i32(zb))
