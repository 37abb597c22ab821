//! Logarithms.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use gradfuse_ir::{Comparison, DType};

use super::{ByWidth, FRACTION_BITS, avx512, normalizer, nvptx, polynomial};
use crate::emit::Value;

/// `(log(1 + f) - f) / f²` for `1 + f` between √½ and √2: 3.0e-8.
const SINGLE: &[f64] = &[
    -0.4999999,
    0.3333395,
    -0.25001755,
    0.19962072,
    -0.16570516,
    0.1491798,
    -0.14307474,
    0.08734778,
];

/// The same for `f` from 0 to 1: 5.7e-8.
const UNIT: &[f64] = &[
    -0.49999648,
    0.33321324,
    -0.24857163,
    0.19153655,
    -0.137538,
    0.07920451,
    -0.030065773,
    0.005364819,
];

/// `(2 atanh(s) - 2s) / s³` as a polynomial in `s²`, which is at most 0.0295: 1.2e-18.
const DOUBLE: &[f64] = &[
    0.6666666666666734,
    0.39999999999414376,
    0.28571428742462823,
    0.2222219856468955,
    0.18183564804413588,
    0.1531403744439895,
    0.14796089009175037,
];

pub const LEAST_NORMAL: ByWidth<f64> =
    ByWidth { single: f32::MIN_POSITIVE as f64, double: f64::MIN_POSITIVE };
const LARGEST: ByWidth<f64> = ByWidth { single: f32::MAX as f64, double: f64::MAX };

pub fn log(x: Value) -> Value {
    if avx512::applies_to(x) {
        return avx512::log(x);
    }
    if nvptx::applies_to(x) {
        return nvptx::log(x);
    }
    let (exponent, fraction) = split(x);
    exponent.mul_add(LN_2, log1p_near_zero(fraction - 1.0))
}

pub fn log1p(x: Value) -> Value {
    let sum = x + 1.0;
    // The first-order effect of that rounding. Where it is NaN the logarithm is not finite anyway.
    let rest = x - (sum - 1.0);
    let lost = if nvptx::applies_to(x) { rest * nvptx::rough_reciprocal(sum) } else { rest / sum };
    let result = log(sum) + lost.unless(lost.is_nan(), 0.0);
    result.unless(sum.compare(Comparison::Eq, 1.0), x)
}

/// For an f32 from 0 to 1, which needs no reduction of its range.
pub fn unit_log1p(x: Value) -> Value {
    (x * x).mul_add(polynomial(x, UNIT), x)
}

/// Writes `x` as `2^exponent * fraction`, with the fraction between √½ and √2.
///
/// For a special `x` the fraction is still in that range, and the exponent is the logarithm. So
/// those cases are settled beside the polynomial, and not after it.
pub fn split(x: Value) -> (Value, Value) {
    if !x.code.keeps_subnormals.get() {
        return split_normal(x);
    }
    let (shift, scale) = normalizer(x);
    let (exponent, fraction) = split_normal(x * scale);
    (exponent - shift, fraction)
}

fn split_normal(x: Value) -> (Value, Value) {
    let (dtype, fraction_bits) = (x.ty.dtype, FRACTION_BITS.of(x));
    let start = x.like(FRAC_1_SQRT_2).to_bits();
    let distance = x.to_bits() - start;
    let fraction = ((distance & ((1 << fraction_bits) - 1)) + start).reinterpret(dtype);
    let exponent = (distance >> fraction_bits).cast(DType::I32).cast(dtype);

    // This difference passes on +inf and NaN. For any other `x` it is below the exponent.
    let exponent = (x - LARGEST.of(x)).at_least(exponent);
    let exponent = exponent.unless(x.compare(Comparison::Lt, LEAST_NORMAL.of(x)), -f64::INFINITY);
    (exponent.nan_where(x.compare(Comparison::Lt, 0.0)), fraction)
}

/// For `1 + f` between √½ and √2.
pub fn log1p_near_zero(f: Value) -> Value {
    if f.ty.dtype == DType::F32 {
        return (f * f).mul_add(polynomial(f, SINGLE), f);
    }
    // log(1 + f) = 2 atanh(s), and 2s = f - s f, whose first term is exact.
    let s = f / (f + 2.0);
    let square = s * s;
    s.mul_add(square.mul_add(polynomial(square, DOUBLE), -f), f)
}
