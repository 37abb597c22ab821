//! Powers as products and roots. This follows autodiff, since the gradient of `x * sqrt(x)` is NaN
//! at 0, and that of `1 / (x * x)` overflows long before that of `pow` does.

use gradfuse_ir::BinaryOp::{Div, Mul, Pow};
use gradfuse_ir::{Comparison, Op, UnaryOp};

use super::{Class, Expr, rules};

rules! {
    small_power, // pow(x, 3)  ->  x * x * x;  pow(x, -1.5)  ->  (1 / x) * (1 / sqrt(x))
}

/// Each factor adds a rounding error.
const MOST_FACTORS: f64 = 16.0;

/// The powers that round once, as `pow` does.
const EXACT_POWERS: [f64; 5] = [-1.0, 0.0, 0.5, 1.0, 2.0];

fn small_power(at: Class) -> Vec<Expr> {
    let products = at.binary(Pow).filter_map(|(x, exponent)| {
        let power = exponent.constant()?.as_f64();
        let is_small = power.abs() <= MOST_FACTORS && (2.0 * power).fract() == 0.0;
        let may_round = !at.is_exact() || EXACT_POWERS.contains(&power);
        (is_small && may_round).then(|| product(x, power))
    });
    products.collect()
}

/// A negative power inverts its factors first, so that they overflow only if it does.
fn product(x: Class, power: f64) -> Expr {
    let one = Expr::scalar(1, x.dtype());
    let factor = |base: Expr| if power < 0.0 { Expr::binary(Div, one.clone(), base) } else { base };
    let count = power.abs() as u32;
    match (count, power.fract() == 0.0) {
        (0, true) => one.clone(),
        (0, false) => factor(root(x)),
        (_, true) => repeated(factor(x.into()), count),
        (_, false) => Expr::binary(Mul, repeated(factor(abs(x.into())), count), factor(root(x))),
    }
}

/// By repeated squaring. `count` is at least 1.
fn repeated(factor: Expr, count: u32) -> Expr {
    if count == 1 {
        return factor;
    }
    let half = repeated(factor.clone(), count / 2);
    let square = Expr::binary(Mul, half.clone(), half);
    if count.is_multiple_of(2) { square } else { Expr::binary(Mul, square, factor) }
}

/// `pow(x, 0.5)`, which unlike `sqrt` is positive for -0 and -inf.
fn root(x: Class) -> Expr {
    let [lowest, highest] = [-f64::INFINITY, f64::INFINITY].map(|it| Expr::scalar(it, x.dtype()));
    let is_lowest = Expr::Apply(Op::Compare(Comparison::Eq), vec![x.into(), lowest]);
    Expr::Apply(Op::Select, vec![is_lowest, highest, abs(Expr::unary(Op::Unary(UnaryOp::Sqrt), x))])
}

fn abs(x: Expr) -> Expr {
    Expr::unary(Op::Unary(UnaryOp::Abs), x)
}
