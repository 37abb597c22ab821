//! Binary floating-point formats, and rounding to them.

use crate::code::ones;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub bits: u32,
    fraction_bits: u32,
}

pub const F16: Format = Format { bits: 16, fraction_bits: 10 };
pub const BF16: Format = Format { bits: 16, fraction_bits: 7 };
pub const F32: Format = Format { bits: 32, fraction_bits: 23 };
pub const F64: Format = Format { bits: 64, fraction_bits: 52 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

impl Format {
    pub fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    pub fn infinity(self) -> u64 {
        ones(self.bits - 1) & !ones(self.fraction_bits)
    }

    /// The one NaN that a GPU's arithmetic gives below 64 bits.
    fn nan(self) -> u64 {
        ones(self.bits - 1)
    }

    fn min_exponent(self) -> i32 {
        2 - (1 << (self.bits - self.fraction_bits - 2))
    }

    /// A subnormal number becomes a zero of its sign.
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 { bits & self.sign() } else { bits }
    }

    #[inline]
    pub fn value(self, bits: u64) -> f64 {
        match self {
            F64 => f64::from_bits(bits),
            F32 => single(bits).into(),
            BF16 => single(bits << 16).into(),
            _ => {
                let magnitude = bits & ones(self.bits - 1);
                let value = if magnitude < self.infinity() {
                    let as_double = f64::from_bits(magnitude << (52 - self.fraction_bits));
                    as_double * power_of_two(1022 + self.min_exponent())
                } else if magnitude == self.infinity() {
                    f64::INFINITY
                } else {
                    f64::NAN
                };
                if bits & self.sign() == 0 { value } else { -value }
            }
        }
    }

    #[inline]
    pub fn round(self, value: f64, rounding: Rounding) -> u64 {
        match (self, rounding) {
            (F64, _) => value.to_bits(),
            (F32, Rounding::Nearest) => single_bits(value as f32),
            _ => self.round_in_software(value, rounding),
        }
    }

    fn round_in_software(self, value: f64, rounding: Rounding) -> u64 {
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        if !value.is_finite() {
            return if value.is_nan() { self.nan() } else { sign | self.infinity() };
        }
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(self.min_exponent());
        let steps = rounding.to_integer(value * power_of_two(self.fraction_bits as i32 - exponent));
        // A carry out of the fraction raises the exponent, as it should.
        let binades = (exponent - self.min_exponent()) as u64;
        let magnitude = (binades << self.fraction_bits) + steps.abs() as u64;
        let stays_finite = match rounding {
            Rounding::Nearest => false,
            Rounding::Zero => true,
            Rounding::Down => sign == 0,
            Rounding::Up => sign != 0,
        };
        sign | magnitude.min(self.infinity() - u64::from(stays_finite))
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

pub fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

pub fn single_bits(value: f32) -> u64 {
    if value.is_nan() { F32.nan() } else { value.to_bits().into() }
}

/// `left + right`, with an odd last bit if it is inexact. Rounding that to a narrower format gives
/// the same as rounding the exact sum.
pub fn sum_to_odd(left: f64, right: f64) -> f64 {
    let sum = left + right;
    let from_right = sum - left;
    let error = (left - (sum - from_right)) + (right - from_right);
    match sum.to_bits() & 1 {
        0 if error > 0.0 => sum.next_up(),
        0 if error < 0.0 => sum.next_down(),
        _ => sum,
    }
}
