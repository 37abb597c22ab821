//! The exponential and the sigmoid.

use std::f64::consts::{LN_2, LOG2_E};

use gradfuse_ir::Comparison;

use super::{ByWidth, Coefficients, FRACTION_BITS, avx512, nvptx, over, polynomial};
use crate::emit::Value;

/// `exp(r)` for `|r| <= ln(2) / 2`, with the first term held at 1: 9.2e-8 and 3.4e-18.
const EXP: Coefficients = ByWidth {
    single: &[1.0, 0.9999997, 0.4999915, 0.16667636, 0.041897975, 0.008290318],
    double: &[
        1.0,
        1.0,
        0.5000000000000012,
        0.16666666666666216,
        0.04166666666651772,
        0.008333333333549938,
        0.0013888888946384141,
        0.00019841269436419128,
        2.48014906010295e-5,
        2.755762693085999e-6,
        2.7631047635835677e-7,
        2.4991387814939586e-8,
    ],
};

/// What rounding takes from `ln(2)`.
pub const LN_2_REST: ByWidth<f64> =
    ByWidth { single: LN_2 - LN_2 as f32 as f64, double: 2.3190468138462996e-17 };

pub const EXPONENT_BIAS: ByWidth<f64> = ByWidth { single: 127.0, double: 1023.0 };

/// Results below √2 times the least normal number may be 0, unless the kernel keeps subnormals.
pub fn exp(x: Value) -> Value {
    if avx512::applies_to(x) {
        return avx512::exp(x, 1.0);
    }
    let normal_exp = |x| {
        if nvptx::applies_to(x) {
            return nvptx::exp(x);
        }
        let (fraction, scale) = factors(x, 1.0);
        fraction * scale
    };
    if !x.code.keeps_subnormals.get() {
        return normal_exp(x);
    }
    // exp(x) = exp(x + 64) exp(-64), where the sum is exact and only the last product underflows.
    const SHIFT: f64 = 64.0;
    let is_tiny = x.compare(Comparison::Lt, (2.0 - EXPONENT_BIAS.of(x)) * LN_2);
    normal_exp(x.unless(is_tiny, x + SHIFT)) * x.like(1.0).unless(is_tiny, libm::exp(-SHIFT))
}

pub fn sigmoid(x: Value) -> Value {
    over(1.0, one_plus_exp(x, -1.0))
}

/// `1 + exp(rate * x)`, where `rate` is a power of two or its negative.
pub fn one_plus_exp(x: Value, rate: f64) -> Value {
    if avx512::applies_to(x) {
        return avx512::exp(x, rate) + 1.0;
    }
    if nvptx::applies_to(x) {
        return nvptx::exp(x * rate) + 1.0;
    }
    let (fraction, scale) = factors(x, rate);
    fraction.mul_add(scale, 1.0)
}

/// Splits `exp(rate * x)` into `2 exp(r)` and `2^(n - 1)`, where `rate * x = n ln(2) + r`. The rate
/// goes into the constants. Moving a 2 keeps the power finite up to the largest finite result.
fn factors(x: Value, rate: f64) -> (Value, Value) {
    let (bias, fraction_bits) = (EXPONENT_BIAS.of(x), FRACTION_BITS.of(x));
    // At one end the power's exponent field is 0, and at the other the product overflows.
    let [vanishes, overflows] = [1.0 - bias, bias + 1.25].map(|n| n * LN_2 / rate);
    let x = x.at_least(vanishes.min(overflows)).at_most(vanishes.max(overflows));

    // A sum this large has no bits after the point, so its last bits are the exponent field.
    let rounder = 1.5 * (1i64 << fraction_bits) as f64 + (bias - 1.0);
    let rounded = x.mul_add(rate * LOG2_E, rounder);
    let scale = (rounded.to_bits() << fraction_bits).reinterpret(x.ty.dtype);
    let n = rounded - rounder;
    let r_over_rate = n.mul_add(-LN_2_REST.of(x) / rate, n.mul_add(-LN_2 / rate, x));

    let terms = EXP.of(x).iter().zip(0..).map(|(term, degree)| 2.0 * term * rate.powi(degree));
    (polynomial(r_over_rate, &terms.collect::<Vec<_>>()), scale)
}
