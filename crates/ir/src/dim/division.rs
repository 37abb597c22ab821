//! Exact and rounded division of dims.

use std::collections::BTreeMap;

use super::{Atom, Dim, Term};

pub(super) fn floor_div(a: i64, b: i64) -> i64 {
    match b.signum() {
        0 => 0,
        1 => a.div_euclid(b),
        _ => a.saturating_neg().div_euclid(b.saturating_neg()),
    }
}

/// Whether the product of two such divisors is far from overflow.
fn is_small_divisor(divisor: i64) -> bool {
    (1..1 << 24).contains(&divisor)
}

impl Term {
    pub(super) fn divide(&self, divisor: &Self) -> Option<Self> {
        let mut atoms = self.atoms.clone();
        for atom in &divisor.atoms {
            atoms.remove(atoms.iter().position(|own| own == atom)?);
        }
        (self.coefficient.checked_rem(divisor.coefficient)? == 0)
            .then(|| Self { atoms, coefficient: self.coefficient / divisor.coefficient })
    }
}

impl Dim {
    /// The polynomial that gives this one when multiplied by `divisor`, if there is one.
    #[doc(hidden)]
    pub fn exact_div(&self, divisor: &Self) -> Option<Self> {
        let leading_divisor = divisor.leading_term()?;
        let (mut quotient, mut rest) = (Self::from(0), self.clone());
        while let Some(leading) = rest.leading_term() {
            let step = Self::from(leading.divide(leading_divisor)?);
            rest = &rest - &step * divisor;
            quotient = quotient + step;
        }
        Some(quotient)
    }

    /// The quotient rounded down. It is unspecified, but harmless, where the divisor is 0.
    pub fn floor_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        match (self.as_constant(), divisor.as_constant()) {
            (Some(a), Some(b)) => return floor_div(a, b).into(),
            (_, Some(0)) => return 0.into(),
            _ => {}
        }
        let (whole, rest) = self.split_multiples(&divisor);
        if rest.is(0) || rest.lies_below(&divisor) {
            return whole;
        }
        if let Some(Atom::Div(dividend, first)) = rest.as_atom()
            && divisor.is_nonnegative()
        {
            return whole + dividend.floor_div(first * &divisor);
        }
        // The length after several strided windows is then one quotient, however it was reached.
        let (offset, quotient) = rest.partition(|term| term.atoms.is_empty());
        if let Some(Atom::Div(dividend, first)) = quotient.as_atom()
            && [first, &divisor].iter().all(|it| it.as_constant().is_some_and(is_small_divisor))
            && !dividend.has_indices()
        {
            return whole + (dividend + offset * first).floor_div(first * &divisor);
        }
        whole + rest.cancel_factor(&divisor).unwrap_or_else(|| Atom::Div(rest, divisor).into())
    }

    pub fn ceil_div(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        (self + &divisor - 1).floor_div(divisor)
    }

    /// The remainder of [`Self::floor_div`]. It is no atom of its own, so that a position which
    /// is split into a quotient and a remainder cancels when it is put together again.
    pub fn modulo(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        self - self.floor_div(&divisor) * divisor
    }

    /// The greatest term in an order that multiplication preserves, so that long division ends.
    fn leading_term(&self) -> Option<&Term> {
        self.terms().iter().max_by_key(|term| (term.atoms.len(), &term.atoms))
    }

    /// Writes this dim as `whole * divisor + rest`.
    fn split_multiples(&self, divisor: &Self) -> (Self, Self) {
        // A divisor of several terms can only divide all the terms of one index together.
        let mut parts: BTreeMap<Vec<&Atom>, Self> = BTreeMap::new();
        for term in self.terms() {
            let key = term.atoms.iter().filter(|a| divisor.terms().len() == 1 || a.has_indices());
            let part = parts.entry(key.collect()).or_default();
            *part = &*part + term.clone();
        }
        let quotient = |part: &Self| match part.as_constant().zip(divisor.as_constant()) {
            Some((a, b)) => Some(floor_div(a, b).into()),
            None => part.exact_div(divisor),
        };
        let whole: Self = parts.values().filter_map(quotient).sum();
        let rest = self - &whole * divisor;
        (whole, rest)
    }

    /// Simplifies `(f * high + low) / (f * d)` to `high / d`, where `low` is in `0..f`.
    fn cancel_factor(&self, divisor: &Self) -> Option<Self> {
        self.terms().iter().find_map(|term| {
            let has_indices = term.atoms.iter().any(Atom::has_indices);
            let atoms = term.atoms.iter().filter(|atom| has_indices && !atom.has_indices());
            let coefficient = term.coefficient.saturating_abs();
            let factor = Self::from(Term { atoms: atoms.cloned().collect(), coefficient });
            let smaller = divisor.exact_div(&factor).filter(|_| !factor.is(1))?;
            let (high, low) = self.split_multiples(&factor);
            low.lies_below(&factor).then(|| high.floor_div(smaller))
        })
    }
}
