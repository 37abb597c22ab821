//! Numbers of twice a float's precision, held as unevaluated sums.

use std::ops::{Add, Mul};

use crate::emit::Value;

#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub high: Value<'a>,
    /// At most a few steps of the last bit of `high`.
    pub low: Value<'a>,
}

impl<'a> Pair<'a> {
    pub fn of(high: Value<'a>) -> Self {
        Self { high, low: high.like(0.0) }
    }

    pub fn constant(like: Value<'a>, high: f64, low: f64) -> Self {
        Self { high: like.like(high), low: like.like(low) }
    }

    /// Exact, whichever is the larger.
    pub fn sum(a: Value<'a>, b: Value<'a>) -> Self {
        let high = a + b;
        let from_b = high - a;
        Self { high, low: (a - (high - from_b)) + (b - from_b) }
    }

    /// Exact.
    pub fn product(a: Value<'a>, b: Value<'a>) -> Self {
        let high = a * b;
        Self { high, low: a.mul_add(b, -high) }
    }

    pub fn rounded(self) -> Value<'a> {
        self.high + self.low
    }
}

/// For operands that do not nearly cancel.
impl Add for Pair<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let Self { high, low } = Self::sum(self.high, other.high);
        Self { high, low: low + (self.low + other.low) }
    }
}

impl Mul for Pair<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        let Self { high, low } = Self::product(self.high, other.high);
        Self { high, low: self.high.mul_add(other.low, self.low.mul_add(other.high, low)) }
    }
}
