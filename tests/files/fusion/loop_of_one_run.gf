gradfuse 1
#! run A=3 B=17 C=3
#! fill v9: 0..10000
#! grad y0: v1 v3 v7
#! no-differences

# One of its size classes divides a loop by its own length. Splitting that would never end.
input v1: f64[A, C, B]
input v3: f64[A, min(B, 1), C]
input v7: f64[C]
input v8: f64[]
input v9: i64[]
v2 = v1[..., :1]
v4 = v2 @ v3
v5 = ceil(v4)
v6 = sum(v5, [2])
v10 = fmod(v9, dim(A + 2, i64))
v21, v22 = scan(with v11 = v7, carry v12 = v8, each v13 = v6, reverse=true, counts=v10) {
  v14 = add(v12, v13)
  v15 = unfold(v14, [0], [3], [1], [1])
  v16 = strided_slice(v15, [_], [-1000], [-1], [1])
  v17 = transpose(v16, [1, 0])
  v18 = strided_slice(v17, [2, _], [1000, -3], [2, -3], [0, 1])
  v19 = pad(v18, 1, [2, 0], [8, (C + 2 - min(max(-1, C - 5), C - 3)) / 3 - 1], [1, 1])
  v20 = v12 * 0.5 + broadcast(tanh(sum(v19)), [])
  return v20, v19
}
v23 = transpose(v22, [1, 0, 2])
v24 = unfold(v5, [0, 1, 2], [1, 5, 1], [2, 2, 2], [1, 1, 2])
v25 = reshape(v24, [((A + 1) / 2) * ((C + 1) / 2) - 2 * ((A + 1) / 2), (C + 1) / 2, 1, 5, 1])
v26 = ne(v25, v21)
v27 = select(v26, v25, v21)
v28 = mean(v6, [0], keep_dims=true)
v29 = eq(v6, v28)
v30 = not(v29)
v31 = div(v28, v27)
output y0 = v31
output y1 = v30
output y2 = v23
output y3 = v24
