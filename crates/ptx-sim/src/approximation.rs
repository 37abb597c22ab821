//! The errors of approximate instructions. Each result is as far off as the PTX manual allows, so
//! that code which passes here does not rest on one GPU's tables.

use crate::format::{BF16, F16, Format, Rounding};

#[derive(Clone, Copy)]
pub enum Bound {
    /// From the correctly rounded result.
    Ulps(u64),
    /// These two are powers of two, by their exponent.
    Relative(f64),
    Absolute(f64),
}

impl Bound {
    /// That of the instruction `name`, whose first operand is `a`.
    pub fn of(name: &str, format: Format, a: f64) -> Self {
        match (name, format) {
            ("ex2", F16) => Self::Relative(-9.9),
            ("ex2", BF16) => Self::Relative(-7.0),
            ("ex2" | "div", _) => Self::Ulps(2),
            ("rcp", _) => Self::Ulps(1),
            ("lg2", _) if 0.5 < a && a < 2.0 => Self::Absolute(-22.0),
            ("lg2", _) => Self::Relative(-22.0),
            ("sqrt", _) => Self::Relative(-23.0),
            ("rsqrt", _) => Self::Relative(-22.9),
            ("tanh", F16) => Self::Absolute(-10.987),
            ("tanh", BF16) => Self::Absolute(-8.0),
            ("tanh", _) => Self::Relative(-11.0),
            ("sin" | "cos", _) if a.abs() <= std::f64::consts::TAU => Self::Absolute(-20.5),
            ("sin" | "cos", _) => Self::Absolute(-14.7),
            _ => unreachable!("{name} has no approximate form"),
        }
    }

    /// A value of `format` at the edge of the bound. A hash of the operands picks the side, so equal
    /// operands give equal results. The manual's special cases are exact.
    pub fn worst(self, exact: f64, operands: &[f64], format: Format) -> f64 {
        let nearest = format.round(exact, Rounding::Nearest);
        let is_special = |x: f64| x == 0.0 || !x.is_finite();
        let is_absolute = matches!(self, Self::Absolute(_));
        if operands.iter().copied().any(is_special)
            || is_special(format.value(nearest)) && !is_absolute
        {
            return exact;
        }
        let mix =
            |hash: u64, x: &f64| (hash ^ x.to_bits() >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let is_above = operands.iter().fold(0, mix) >> 63 == 1;
        let off_by = |error: f64| match is_above {
            true => format.round(exact + error, Rounding::Down),
            false => format.round(exact - error, Rounding::Up),
        };
        format.value(match self {
            Self::Ulps(steps) => {
                let (sign, size) = (nearest & format.sign(), nearest & !format.sign());
                let size = if is_above { size + steps } else { size.saturating_sub(steps) };
                sign | size.min(format.infinity() - 1)
            }
            Self::Relative(exponent) => off_by(exact.abs() * exponent.exp2()),
            Self::Absolute(exponent) => off_by(exponent.exp2()),
        })
    }
}
