gradfuse 1
# A constant row gives exactly its bias, however small epsilon and however large the row.
#! each F: f32 f64
#! exact
#! run N=5 T=0,37
#! sprinkle level: -3.4e38 0.1

input level: F[N, 1, 1]
input shaped: F[N, 6, T]
input scale: F[6]
input bias: F[6]

x = broadcast(level, shape(shaped))
by_layer = layer_norm(x, _, reshape(bias, [6, 1]), axis=1, epsilon=1e-12)
by_group = group_norm(x, scale, bias, groups=2, epsilon=1e-12)
by_instance = instance_norm(x, scale, bias, epsilon=1e-12)
by_batch = batch_norm(transpose(x, [1, 2, 0]), training=true, channels_last=true, epsilon=1e-12)

wanted = reshape(bias, [6, 1])
is_exact = (by_layer == wanted) & (by_group == wanted) & (by_instance == wanted)
check(is_exact & (transpose(by_batch, [2, 0, 1]) == 0), i32(0), "row {0} is not centred")
output by_layer, by_group, by_instance, by_batch
