gradfuse 1
#! run N=0,1,4
#! fill most: 0..40
#! exact

input first: i64[N]
input most: i64[]

tokens = while(true, carry so_far: i64[K] = first) {
  longer = concat(so_far, reshape(fmod(sum(so_far) * 7 + 3, 11), [1]), axis=0)
  return dim(K, i64) < most, longer
}
output tokens
