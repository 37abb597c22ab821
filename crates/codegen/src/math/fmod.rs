//! The exact remainder, by long division. LLVM's own is a library call, or inexact on a GPU.

use gradfuse_ir::Comparison;

use super::log::LEAST_NORMAL;
use super::{FRACTION_BITS, normalizer};
use crate::emit::Value;

pub fn fmod<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    if !x.code.keeps_subnormals.get() {
        return by_normal(x, y);
    }
    // First by a normal multiple of the divisor, so that what is left can be scaled as it is.
    let (_, scale) = normalizer(y);
    by_normal(by_normal(x, y * scale) * scale, y * scale) / scale
}

fn by_normal<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let (fraction_bits, divisor) = (FRACTION_BITS.of(x), y.abs());
    let is_defined = x.abs().compare(Comparison::Lt, f64::INFINITY)
        & divisor.compare(Comparison::Ge, LEAST_NORMAL.of(x));
    let is_left = |rest: Value<'a>| is_defined & rest.compare(Comparison::Ge, divisor);
    let [rest] = x.code.iterate([x.abs()], |[rest]| {
        // The divisor doubles until the quotient's whole part fits in a float.
        let gap = (rest.to_bits() - divisor.to_bits()) >> fraction_bits;
        let doublings = (gap - (fraction_bits - 2)).at_least(0);
        let step = (divisor.to_bits() + (doublings << fraction_bits)).reinterpret(x.ty.dtype);
        // Rounding may make the quotient 1 too large.
        let less = (-(rest / step).intrinsic("llvm.floor", &[])).mul_add(step, rest);
        let less = less.unless(less.compare(Comparison::Lt, 0.0), less + step);
        let rest = rest.unless(is_left(rest), less);
        ([rest], is_left(rest))
    });
    rest.intrinsic("llvm.copysign", &[x.raw]).nan_where(!is_defined)
}
