//! Powers, as `exp(y log(x))` in more precision than the result has. So a power that is a float
//! comes out exactly.

use std::f64::consts::{LN_2, LOG2_E};

use gradfuse_ir::{Comparison, DType};

use super::exp::{EXPONENT_BIAS, LN_2_REST};
use super::log::split;
use super::pair::Pair;
use super::{FRACTION_BITS, exp, horner, inverse_factorial, log, nearest_integer};
use crate::emit::Value;

/// With the special cases of C.
pub fn pow<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    let size = x.abs();
    let power = match x.ty.dtype {
        DType::F32 => exp(y.cast(DType::F64) * log(size.cast(DType::F64))).cast(DType::F32),
        _ => double_power(size, y),
    };
    let power =
        power.unless(size.compare(Comparison::Eq, 1.0) | y.compare(Comparison::Eq, 0.0), 1.0);

    let has_fraction = |x: Value<'a>| nearest_integer(x).compare(Comparison::Ne, x);
    let is_odd = !has_fraction(y) & has_fraction(y * 0.5);
    let is_negative = x.compare(Comparison::Lt, 0.0) & x.compare(Comparison::Gt, -f64::INFINITY);
    power
        .unless(is_odd, power.intrinsic("llvm.copysign", &[x.raw]))
        .nan_where(is_negative & has_fraction(y))
}

fn double_power<'a>(x: Value<'a>, y: Value<'a>) -> Value<'a> {
    /// The exponential of more overflows, and that of its negative vanishes.
    const REACH: f64 = 750.0;
    let (exponent, fraction) = split(x);
    let log = Pair::of(exponent) * Pair::constant(x, LN_2, LN_2_REST.double) + log_near_1(fraction);
    // The high part alone is right for the special values too.
    let argument = Pair::of(y) * log;
    let power = exp_of_pair(argument).unless(argument.high.compare(Comparison::Lt, -REACH), 0.0);
    power.unless(argument.high.compare(Comparison::Gt, REACH), f64::INFINITY)
}

/// `log(m) = 2 atanh(s) = 2s + 2s³/3 + ..`, where `s = (m - 1) / (m + 1)` is below 0.172.
fn log_near_1(m: Value) -> Pair {
    const TERMS: i32 = 13;
    let (above, below) = (m - 1.0, Pair::sum(m, m.like(1.0)));
    let high = above / below.high;
    let low = (-high).mul_add(below.low, (-high).mul_add(below.high, above)) / below.high;
    let s = Pair { high, low };
    let square = s * s;

    let small_terms: Vec<_> = (2..=TERMS).map(|n| 2.0 / f64::from(2 * n + 1)).collect();
    let two_thirds = Pair::constant(m, 2.0 / 3.0, (2.0f64 / 3.0).mul_add(-3.0, 2.0) / 3.0);
    let tail = two_thirds + Pair::of(square.high * horner(square.high, &small_terms));
    s * (Pair::constant(m, 2.0, 0.0) + square * tail)
}

/// `2^n exp(r)`, in which only the terms from `r²` on are rounded before the last sum.
fn exp_of_pair(argument: Pair) -> Value {
    const DEGREE: i32 = 14;
    let n = nearest_integer(argument.high * LOG2_E);
    let (r, r_low) = (n.mul_add(-LN_2, argument.high), n.mul_add(-LN_2_REST.double, argument.low));
    let small_terms: Vec<_> = (2..=DEGREE).map(inverse_factorial).collect();
    let (head, tail) = (Pair::sum(r.like(1.0), r), r * r * horner(r, &small_terms));
    let fraction = head.high + (r_low.mul_add(head.high + tail, head.low) + tail);

    // Each half of the power of two is a normal number.
    let half = nearest_integer(n * 0.5);
    let rounder = 1.5 * (1i64 << FRACTION_BITS.double) as f64 + EXPONENT_BIAS.double;
    [half, n - half].into_iter().fold(fraction, |power, n| {
        power * ((n + rounder).to_bits() << FRACTION_BITS.double).reinterpret(DType::F64)
    })
}
