//! What the elementwise ops do to one element. Constant folding shares these with the interpreter.

use std::cmp::Ordering;

use crate::{BinaryOp, Comparison, DType, Scalar, UnaryOp};

impl UnaryOp {
    /// The result for an operand of type `dtype`, rounded to the type of its arithmetic.
    pub fn evaluate(self, operand: Scalar, dtype: DType) -> Scalar {
        let x = operand.as_f64();
        let exact: Scalar = match (self, operand) {
            (Self::Neg, Scalar::Int(n)) => n.wrapping_neg().into(),
            (Self::Abs, Scalar::Int(n)) => n.wrapping_abs().into(),
            (Self::Neg, _) => (-x).into(),
            (Self::Abs, _) => x.abs().into(),
            (Self::Floor, _) => x.floor().into(),
            (Self::Sqrt, _) => x.sqrt().into(),
            (Self::Exp, _) => libm::exp(x).into(),
            (Self::Log, _) => libm::log(x).into(),
            (Self::Log1p, _) => libm::log1p(x).into(),
            (Self::Sigmoid, _) => (1.0 / (1.0 + libm::exp(-x))).into(),
            (Self::Tanh, _) => libm::tanh(x).into(),
            (Self::Erf, _) => libm::erf(x).into(),
            (Self::Sin, _) => libm::sin(x).into(),
            (Self::Cos, _) => libm::cos(x).into(),
            (Self::Not, _) => (!operand.is_true()).into(),
        };
        exact.cast(dtype.arithmetic())
    }
}

impl BinaryOp {
    /// The result for operands of type `dtype`, rounded to the type of its arithmetic.
    pub fn evaluate(self, a: Scalar, b: Scalar, dtype: DType) -> Scalar {
        let exact: Scalar = if dtype.is_float() {
            self.on_floats(a.as_f64(), b.as_f64()).into()
        } else {
            self.on_integers(a.as_i64(), b.as_i64()).into()
        };
        exact.cast(dtype.arithmetic())
    }

    fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Max | Self::Min if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            // libm's is hundreds of steps off for an exponent above 2^31.
            Self::Pow => a.powf(b),
            Self::Fmod => a % b,
            Self::And | Self::Or | Self::Xor | Self::Shl | Self::Shr => {
                unreachable!("floats have no `{self}`")
            }
        }
    }

    fn on_integers(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div | Self::Fmod if b == 0 => 0,
            Self::Div => a.wrapping_div(b),
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Shl if (0..64).contains(&b) => a << b,
            Self::Shl => 0,
            Self::Shr => a >> if (0..64).contains(&b) { b } else { 63 },
            Self::Pow => integer_power(a, b),
            Self::Fmod => a.wrapping_rem(b),
        }
    }
}

fn integer_power(base: i64, exponent: i64) -> i64 {
    match exponent {
        0 => 1,
        ..0 if base.unsigned_abs() == 1 => integer_power(base, exponent & 1),
        ..0 => 0,
        _ => integer_power(base.wrapping_mul(base), exponent / 2)
            .wrapping_mul(if exponent % 2 == 1 { base } else { 1 }),
    }
}

impl Comparison {
    pub fn evaluate(self, a: Scalar, b: Scalar) -> bool {
        let order = match (a, b) {
            (Scalar::Int(a), Scalar::Int(b)) => Some(a.cmp(&b)),
            _ => a.as_f64().partial_cmp(&b.as_f64()),
        };
        match self {
            Self::Eq => order.is_some_and(Ordering::is_eq),
            Self::Ne => order.is_none_or(Ordering::is_ne),
            Self::Lt => order.is_some_and(Ordering::is_lt),
            Self::Le => order.is_some_and(Ordering::is_le),
            Self::Gt => order.is_some_and(Ordering::is_gt),
            Self::Ge => order.is_some_and(Ordering::is_ge),
        }
    }
}
