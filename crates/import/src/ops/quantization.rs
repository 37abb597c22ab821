//! From floats to bytes.

use gradfuse_ir::{DType, ReduceOp, Tracer};
use itertools::Itertools;

/// To add this to an f32 of a smaller magnitude rounds it to an integer, with a half going to the even one.
const ROUNDER: f64 = (3 << 22) as f64;

/// `scaled + zero`, rounded and saturated. A number that is too large to be rounded is out of range.
pub fn quantized<'b>(scaled: Tracer<'b>, zero: Tracer<'b>) -> Tracer<'b> {
    ((scaled.cast(DType::F32) + ROUNDER) - (ROUNDER - zero.cast(DType::F32))).cast(zero.dtype())
}

/// The bytes, the scale and the zero point for the range of `x` and 0.
pub fn quantized_dynamically(x: Tracer) -> [Tracer; 3] {
    let axes = (0..x.rank()).collect_vec();
    let extreme = |op| x.stop_gradient().reduce(op, &axes).reshape(&[]);
    let (low, high) = (extreme(ReduceOp::Min).min(0.0), extreme(ReduceOp::Max).max(0.0));
    let scale = ((high - low) / 255.0).unless(high.eq(low), 1.0);
    let zero = quantized(-low / scale, x.builder().scalar(0, DType::U8));
    [quantized(x / scale, zero), scale, zero]
}
