gradfuse 1
#! each F: f32 bf16
#! each ROWS: 1 2 5

input x: F[ROWS, 70]
input bytes: u8[ROWS, 70]

w = reshape(sin(iota(70 * 147, f32)), [70, 147])
output y = x @ F(w), z = i32(bytes) @ i32(i8(w * 127))
