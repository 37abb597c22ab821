//! One element of any dtype.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use half::{bf16, f16};

use crate::DType;

/// A float of any width, or an integer of any width; bools are 0 and 1.
///
/// Scalars compare by their bits, so a NaN equals itself and 0.0 differs from -0.0.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Scalar {
    Float(f64),
    Int(i64),
}

impl Scalar {
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Float(x) => x,
            Self::Int(n) => n as f64,
        }
    }

    pub fn as_i64(self) -> i64 {
        match self {
            Self::Float(x) => x as i64,
            Self::Int(n) => n,
        }
    }

    pub fn is_true(self) -> bool {
        self.as_f64() != 0.0
    }

    /// Converts as the `cast` op does. Floats round to nearest even, to 16 bits by way of f32.
    /// A float becomes an integer by truncating and saturating, with NaN as 0. Integers wrap.
    pub fn cast(self, dtype: DType) -> Self {
        let single = match self {
            Self::Float(x) => x as f32,
            Self::Int(n) => n as f32,
        };
        match (dtype, self) {
            (DType::F16, _) => Self::Float(f16::from_f32(single).to_f64()),
            (DType::BF16, _) => Self::Float(bf16::from_f32(single).to_f64()),
            (DType::F32, _) => Self::Float(single.into()),
            (DType::F64, _) => Self::Float(self.as_f64()),
            (DType::Bool, _) => Self::Int(self.is_true().into()),
            (_, Self::Float(x)) => {
                let (least, greatest) = dtype.integer_range();
                Self::Int((x as i64).clamp(least, greatest))
            }
            (DType::I8, Self::Int(n)) => Self::Int((n as i8).into()),
            (DType::U8, Self::Int(n)) => Self::Int((n as u8).into()),
            (DType::I16, Self::Int(n)) => Self::Int((n as i16).into()),
            (DType::U16, Self::Int(n)) => Self::Int((n as u16).into()),
            (DType::I32, Self::Int(n)) => Self::Int((n as i32).into()),
            (DType::I64, Self::Int(_)) => self,
        }
    }

    fn key(self) -> (bool, u64) {
        match self {
            Self::Float(x) => (true, x.to_bits()),
            Self::Int(n) => (false, n as u64),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Scalar {}

impl PartialOrd for Scalar {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Scalar {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl From<f64> for Scalar {
    fn from(x: f64) -> Self {
        Self::Float(x)
    }
}

impl From<i64> for Scalar {
    fn from(n: i64) -> Self {
        Self::Int(n)
    }
}

impl From<bool> for Scalar {
    fn from(truth: bool) -> Self {
        Self::Int(truth.into())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(x) => write!(f, "{x:?}"),
            Self::Int(n) => write!(f, "{n}"),
        }
    }
}
