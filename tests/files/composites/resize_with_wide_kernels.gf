gradfuse 1
#! each F: f64
#! grad smooth: x
#! run H=1,9 W=3,20

input x: F[H, W]
input image: u8[W, 3]

output smooth = resize(
  x, sizes=[4, 5], mode="cubic", antialias=true, exclude_outside=true,
  keep_aspect_ratio_policy="not_smaller"
)
output cropped = resize(
  image, sizes=[8], axes=[0], mode="linear", roi=[0.25, 1.5], extrapolation_value=200,
  coordinate_transformation_mode="tf_crop_and_resize"
)
