gradfuse 1
# The taps and the results of a resize are two loops, and both lead to the same few elements.
#! grad y: x
#! run C=1,5

input x: f64[C, 1, 2]

tall = resize(x, sizes=[63], axes=[1], mode="nearest", coordinate_transformation_mode="asymmetric")
output y = resize(
  tall, sizes=[C, C], axes=[0, 2], mode="cubic", coordinate_transformation_mode="asymmetric", antialias=true
)
