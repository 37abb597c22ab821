gradfuse 1
# The last tile of each row has a tail of one lane, which must not spill into the next row.
#! each T: bf16 i8

input x: i32[3, 15361]
input w: i32[3, 1]

output y = cast(x * w, T)
