gradfuse 1
input x: f32[B, T]
input at: i64[B, 2]
require min(T, 4) == 4, "T must be \"long\""
weight w: f16[2] = [0.5, -inf]
constant none: bool[0, 3] = []
unused: f64[] = f64(0.1)
size: f32[] = dim(B * T, f32)
steps: i32[T] = iota(T, i32)
v0: f32[B, T] = -1.5 - x
v1: f32[B, T] = max(v0, size)
v2: bool[B, T] = v1 >= nan
v3: bool[B, T] = !v2
v4: bool[B, T] = v3 | true
v5: f32[B, T] = select(v4, f32(1.0), f32(-0.0))
v6: f32[B, T] = select(v4, 2.0, v5)
v7: f32[] = -f32(3.0)
v8: bf16[B, T] = cast(v6, bf16)
v9: bf16[B * T] = reshape(v8, [B * T])
v10: f32[T, B] = transpose(x, [1, 0])
v11: f32[B, 3] = broadcast(f32(0.0), [B, 3])
v12: f32[B, T / 2] = slice(x, starts=[0, T - 1], lengths=[B, T / 2], steps=[1, -2])
v13: f32[B, T + 2] = pad(x, -inf, starts=[0, 1], lengths=[B, T + 2])
v14: f32[B, T + 3] = concat(x, v11, axis=1)
v15: f32[1, 1] = reduce_min(x, axes=[0, 1])
v16: f32[B, 2] = gather(x, at, axis=1)
v17: f32[B, T] = scatter_add(v16, at, axis=1, length=T)
v18: f32[B, T] = scale_gradient(x, 0.0)
v19: i64[B, 2] = at * -9223372036854775808
v20: bool[B, 2] = at < 7
check(v20, at, message="{value} is\nnot below {limit}", limit=T)
v21: i32[B] = broadcast(i32(3), [B])
v22: f32[B] = broadcast(f32(0.0), [B])
total: f32[B], sums: f32[B, T] = scan(carry sum = v22, each e = x, counts=v21, steps=T, reverse=true) {
  require min(B, 1) == 1, "inside"
  power: f32[] = scan(carry p = f32(1.0), with base = e, counts=i64(2), steps=2) {
    v0: f32[] = p * base
    return v0
  }
  v0: f32[] = sum + power
  return next=v0, sum
}
gram: f32[T, T] = contract(x, x, axes="bs,bt->st")
frames: f32[B, T / 2, 2] = unfold(x, axes=[1], sizes=[2], steps=[2])
joined: f32[B, T] = overlap_add(frames, axes=[1], lengths=[T], steps=[2])
cubed: f32[B, T] = pow(x, 3.0)
bytes: u8[B, T] = cast(x, u8)
output x
output again = x
output one = i32(1)
