//! The inverse and the hyperbolic functions, from sines, logarithms and exponentials.

use std::f64::consts::{FRAC_PI_2, LN_2};

use gradfuse_ir::{DType, Tracer};

/// Past this, 1 is nothing beside a square, even in f64.
const LARGE: f64 = 1e9;

pub fn tan(x: Tracer) -> Tracer {
    x.sin() / x.cos()
}

pub fn asin(x: Tracer) -> Tracer {
    atan(x / (1.0 + ((1.0 - x) * (1.0 + x)).sqrt())) * 2.0
}

pub fn acos(x: Tracer) -> Tracer {
    atan(((1.0 - x) / (1.0 + x)).sqrt()) * 2.0
}

/// Each correction adds the tangent of the error, and so cubes that. The last gives the gradient.
pub fn atan(x: Tracer) -> Tracer {
    odd(x, |x| {
        let is_steep = x.gt(1.0);
        let slope = (1.0 / x.where_true(is_steep, 1.0)).where_true(is_steep, x);
        let corrections = if x.dtype() == DType::F64 { 2 } else { 1 };
        let angle = (0..corrections).fold(slope / (slope * slope * 0.28 + 1.0), |guess, _| {
            let guess = guess.stop_gradient();
            let (sin, cos) = (guess.sin(), guess.cos());
            guess + (slope * cos - sin) / (cos + slope * sin)
        });
        (FRAC_PI_2 - angle).where_true(is_steep, angle)
    })
}

pub fn asinh(x: Tracer) -> Tracer {
    odd(x, |x| {
        let [small, large] = split_at(x, LARGE);
        let near = (small + small * small / ((small * small + 1.0).sqrt() + 1.0)).log1p();
        (large.log() + LN_2).where_true(x.gt(LARGE), near)
    })
}

pub fn atanh(x: Tracer) -> Tracer {
    (x.log1p() - (-x).log1p()) * 0.5
}

pub fn acosh(x: Tracer) -> Tracer {
    let [small, large] = split_at(x, LARGE);
    let near = (small - 1.0 + (small - 1.0).sqrt() * (small + 1.0).sqrt()).log1p();
    (large.log() + LN_2).where_true(x.gt(LARGE), near)
}

pub fn sinh(x: Tracer) -> Tracer {
    odd(x, |x| {
        let [small, large] = split_at(x, 20.0);
        (large - LN_2).exp().where_true(x.gt(20.0), (expm1(small) - expm1(-small)) * 0.5)
    })
}

pub fn cosh(x: Tracer) -> Tracer {
    (x - LN_2).exp() + (-x - LN_2).exp()
}

/// Near 0, where a difference would cancel, this is `2 tanh(x / 2) / (1 - tanh(x / 2))`.
pub fn expm1(x: Tracer) -> Tracer {
    let is_small = x.abs().lt(1.0);
    let half = (x.where_true(is_small, 0.0) * 0.5).tanh();
    (half * 2.0 / (1.0 - half)).where_true(is_small, x.exp() - 1.0)
}

/// `x` for the formula below `bound` and for that above. Each gets a value that spoils no gradient.
fn split_at(x: Tracer, bound: f64) -> [Tracer; 2] {
    [x.unless(x.gt(bound), 2.0), x.where_true(x.gt(bound), 2.0)]
}

/// Unlike `abs`, a choice of sign keeps the slope at 0.
fn odd<'b>(x: Tracer<'b>, positive: impl Fn(Tracer<'b>) -> Tracer<'b>) -> Tracer<'b> {
    let y = positive((-x).where_true(x.lt(0.0), x));
    (-y).where_true(x.lt(0.0), y)
}
