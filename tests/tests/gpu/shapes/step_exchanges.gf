gradfuse 1
# Steps whose threads exchange values: neighbours, elements that the data chooses, extremes that may
# be NaN, and reductions that leave the loop. Counts end before, at and after the loads that run ahead.
#! each F: f32 f16
#! run B=5 T=1,2,3,7 S=3,40,300
#! fill counts: -1..=8
#! fill picks: 0..S
#! sprinkle wild: nan -inf inf

input start: F[B, S]
input x: F[B, T, S]
input wild: f32[B, T, S]
input picks: i32[B, T, S]
input counts: i32[B]

a, flags, low, high, shares = scan(carry a = start, carry flags = start > 0, carry low = broadcast(f32(0), [B]),
    carry high = broadcast(f32(0), [B]), each e = x, each w = wild, each at = picks, counts=counts, reverse=true) {
  moved = select(strided_slice(flags, steps=[-1]), gather(a, at, axis=0), e)
  return moved, e > 0, min(low, amin(w)), max(high, amax(-abs(w))), e * amax(abs(a))
}
output a, flags, low, high, shares
