gradfuse 1
# The gradient makes each layer's weights again. The mask is shared, and the softmax is spelled out.
#! each F: f32 f64
#! miniature
#! grad loss: x w
#! run B=2 T=3,11

input x: F[B, T, 2]
input w: F[2, 2]

mask = select(iota(T, i32) <= iota(T, i32)[:, None], F(0), -1e4)

fn layer(x, w, mask) {
  scores = (x @ w) @ transpose(x, [0, 2, 1]) + mask
  weights = exp(scores - reduce_max(scores, [2]))
  return x + (weights / reduce_sum(weights, [2])) @ x
}

y = layer(layer(x, w, mask), w, mask)
output loss = sum(y * y)
