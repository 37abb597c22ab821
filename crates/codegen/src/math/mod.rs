//! Elementary functions of f32 and f64: inline, and with the same bits for scalars and vectors of
//! one target. Only the remainders of huge arguments branch. Subnormal arguments and results may
//! count as zero, unless the kernel keeps them.
//!
//! Each table of coefficients is a minimax fit over its interval, weighted by its effect on the
//! relative error of the function. Its comment gives that error, before rounding, for f32 and f64.

mod avx512;
mod exp;
mod fmod;
mod log;
mod nvptx;
mod odd;
mod pair;
mod pow;
mod sine;

use gradfuse_ir::{Comparison, DType};

pub use exp::{exp, sigmoid};
pub use fmod::fmod;
pub use log::{log, log1p, unit_log1p};
pub use odd::{erf, tanh};
pub use pow::pow;
pub use sine::{cos, sin};

use crate::emit::Value;
use log::LEAST_NORMAL;

/// Something that depends on the width of a float.
pub struct ByWidth<T> {
    single: T,
    double: T,
}

impl<T: Copy> ByWidth<T> {
    fn of(&self, x: Value) -> T {
        if x.ty.dtype == DType::F64 { self.double } else { self.single }
    }
}

/// Lowest degree first.
type Coefficients = ByWidth<&'static [f64]>;

const FRACTION_BITS: ByWidth<i64> = ByWidth { single: 23, double: 52 };

/// A power of two that makes a subnormal `x` normal, as its exponent and itself; 0 and 1 for others.
fn normalizer(x: Value) -> (Value, Value) {
    let (is_tiny, bits) =
        (x.abs().compare(Comparison::Lt, LEAST_NORMAL.of(x)), FRACTION_BITS.of(x));
    (x.like(0.0).unless(is_tiny, bits as f64), x.like(1.0).unless(is_tiny, (1i64 << bits) as f64))
}

pub fn rough_quotient<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    if nvptx::applies_to(a) { nvptx::rough_quotient(a, b) } else { a / b }
}

/// `numerator / x`, where `numerator` is a power of two and `x` is at least 1.
fn over(numerator: f64, x: Value) -> Value {
    if nvptx::applies_to(x) { nvptx::reciprocal(x) * numerator } else { x.like(numerator) / x }
}

/// Evaluates pairs of terms side by side, and joins them by Horner's rule in `x²`. That halves the
/// chain of dependent instructions for the price of one product.
fn polynomial<'a>(x: Value<'a>, coefficients: &[f64]) -> Value<'a> {
    let square = x * x;
    let pairs = coefficients.chunks(2).map(|pair| match *pair {
        [constant, slope] => x.mul_add(slope, constant),
        _ => x.like(pair[0]),
    });
    pairs.rev().reduce(|sum, pair| sum.mul_add(square, pair)).expect("a polynomial has terms")
}

fn inverse_factorial(n: i32) -> f64 {
    (1..=n).map(f64::from).product::<f64>().recip()
}

fn nearest_integer(x: Value) -> Value {
    x.intrinsic("llvm.roundeven", &[])
}

/// The fewest instructions, in one chain.
fn horner<'a>(x: Value<'a>, coefficients: &[f64]) -> Value<'a> {
    let terms = coefficients.iter().rev().map(|&term| x.like(term));
    terms.reduce(|sum, term| sum.mul_add(x, term)).expect("a polynomial has terms")
}
