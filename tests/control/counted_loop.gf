gradfuse 1
#! each F: bf16 f32 f64
#! grad last states: start w
#! run B=0,1,3 C=1,2,19
#! fill iterations: 0..5
#! fill w: -0.5..0.5

input start: F[B, C]
input w: F[C, C]
input iterations: i32[]

done, last, states = while(iterations > 0, carry iteration = i32(0), carry h = start) {
  next = if(fmod(iteration, 2) == 0) { return tanh(h @ w) } else { return h * 0.5 + start }
  return iteration + 1 < iterations, iteration + 1, next, sum(next, [1])
}
output done, last, states
