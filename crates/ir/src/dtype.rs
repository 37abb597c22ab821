//! Element types.

use strum::{Display, EnumIter, EnumString};

/// The type of a tensor's elements.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter, EnumString,
)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    F16,
    BF16,
    F32,
    F64,
    I32,
    I64,
    /// One byte in memory; any value but 0 is true.
    Bool,
    I8,
    U8,
    I16,
    U16,
}

impl DType {
    /// Bytes an element takes in memory.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub fn is_integer(self) -> bool {
        matches!(self.promoted(), Self::I32 | Self::I64)
    }

    /// The type that arithmetic happens in: f16 and bf16 are only for storage.
    pub fn arithmetic(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }

    /// i32 for the 8- and 16-bit integers. Kernels compute in that, and wrap each result.
    #[doc(hidden)]
    pub fn promoted(self) -> Self {
        match self {
            Self::I8 | Self::U8 | Self::I16 | Self::U16 => Self::I32,
            other => other,
        }
    }

    /// Whether this is a wider type that holds every value of `narrow` exactly.
    #[doc(hidden)]
    pub fn holds_all_of(self, narrow: Self) -> bool {
        match narrow {
            Self::Bool => true,
            Self::F16 | Self::BF16 => matches!(self, Self::F32 | Self::F64),
            Self::F32 => self == Self::F64,
            Self::I8 | Self::U8 | Self::I16 | Self::U16 => {
                matches!(self, Self::I32 | Self::I64 | Self::F32 | Self::F64)
            }
            Self::I32 => matches!(self, Self::I64 | Self::F64),
            Self::F64 | Self::I64 => false,
        }
    }

    /// The least and the greatest value of an integer type.
    #[doc(hidden)]
    pub fn integer_range(self) -> (i64, i64) {
        let bits = 8 * self.size();
        match self {
            Self::U8 | Self::U16 => (0, (1 << bits) - 1),
            _ => (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits)),
        }
    }
}
