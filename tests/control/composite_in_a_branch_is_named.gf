gradfuse 1
#! run N=1
#! fails top_k `best`

input x: f32[N]

output y = if(sum(x * x) >= 0) {
  best, _ = top_k(x, 2)
  return best
} else { return x }
