//! What can be proved about the values that a dim takes.

use super::{Atom, Dim};
use crate::limits::MAX_ELEMENTS;

/// Atoms that one proof may eliminate. Each minimum or maximum doubles its work.
const PROOF_STEPS: u32 = 6;

impl Dim {
    /// The smaller of the two.
    pub fn least(&self, other: impl Into<Self>) -> Self {
        self.ordered_with(other.into()).map_or_else(|(a, b)| Atom::Min(a, b).into(), |(low, _)| low)
    }

    /// The greater of the two.
    pub fn greatest(&self, other: impl Into<Self>) -> Self {
        self.ordered_with(other.into())
            .map_or_else(|(a, b)| Atom::Max(a, b).into(), |(_, high)| high)
    }

    /// Whether this is provably at least 0.
    #[doc(hidden)]
    pub fn is_nonnegative(&self) -> bool {
        self.prove_nonnegative(PROOF_STEPS)
    }

    /// Whether this is provably in `0..end`.
    #[doc(hidden)]
    pub fn lies_below(&self, end: &Self) -> bool {
        self.is_nonnegative() && (end - self - 1).is_nonnegative()
    }

    /// Numbers that this dim cannot pass, below and above.
    #[doc(hidden)]
    pub fn range(&self) -> (i128, i128) {
        self.terms().iter().fold((0, 0), |(low, high), term| {
            let coefficient = i128::from(term.coefficient);
            let ranges = term.atoms.iter().map(Atom::range);
            let (term_low, term_high) = ranges.fold((coefficient, coefficient), multiply_ranges);
            (low.saturating_add(term_low), high.saturating_add(term_high))
        })
    }

    /// The two by value if their order is provable, and otherwise in a canonical order.
    fn ordered_with(&self, other: Self) -> Result<(Self, Self), (Self, Self)> {
        if (&other - self).is_nonnegative() {
            Ok((self.clone(), other))
        } else if (self - &other).is_nonnegative() {
            Ok((other, self.clone()))
        } else if *self > other {
            Err((self.clone(), other))
        } else {
            Err((other, self.clone()))
        }
    }

    /// Replaces one atom after another with its worst case, until the range decides.
    fn prove_nonnegative(&self, steps: u32) -> bool {
        let (low, high) = self.range();
        if low >= 0 || high < 0 || steps == 0 {
            return low >= 0;
        }
        // Indices go first, since their extents may hold the other atoms.
        let atoms = self.terms().iter().flat_map(|term| &term.atoms);
        let Some(atom) = atoms
            .filter(|atom| !matches!(atom, Atom::Symbol(_)))
            .max_by_key(|atom| (atom.has_indices(), atom.depth()))
        else {
            return false;
        };
        let (factor, rest) = self.factor_out(atom);
        let (factor_low, factor_high) = factor.range();
        if (factor_low < 0 && factor_high > 0) || factor.any_atom(&mut |other| other == atom) {
            return false;
        }
        let rises = factor_low >= 0;
        let holds_at = |value: &Self| (&rest + &factor * value).prove_nonnegative(steps - 1);
        match atom {
            Atom::Symbol(_) => false,
            Atom::Index(_) if rises => holds_at(&0.into()),
            Atom::Index(index) => holds_at(&(&index.extent - 1)),
            Atom::Min(a, b) | Atom::Max(a, b) if rises == matches!(atom, Atom::Min(..)) => {
                holds_at(a) && holds_at(b)
            }
            Atom::Min(a, b) | Atom::Max(a, b) => holds_at(a) || holds_at(b),
            Atom::Div(a, b) => b.as_constant().is_some_and(|b| {
                // The quotient times b is within b - 1 below a; the sum is an integer above -1.
                let worst = if rises { a - (b - 1) } else { a.clone() };
                (1..=MAX_ELEMENTS).contains(&b)
                    && (&rest * b + &factor * worst + (b - 1)).prove_nonnegative(steps - 1)
            }),
        }
    }
}

impl Atom {
    fn range(&self) -> (i128, i128) {
        match self {
            Self::Symbol(symbol) => (0, symbol.most.into()),
            Self::Index(index) => (0, index.extent.range().1.saturating_sub(1).max(0)),
            Self::Min(a, b) => zip_ranges(a, b, i128::min),
            Self::Max(a, b) => zip_ranges(a, b, i128::max),
            Self::Div(a, b) => match (a.range(), b.range()) {
                ((low, high), (b, same)) if b == same && b > 0 => {
                    (low.div_euclid(b), high.div_euclid(b))
                }
                ((low, high), (0.., _)) => (low.min(0), high.max(0)),
                _ => (i128::MIN, i128::MAX),
            },
        }
    }

    /// How deeply other atoms nest in this one.
    #[doc(hidden)]
    pub fn depth(&self) -> usize {
        match self {
            Self::Symbol(_) | Self::Index(_) => 0,
            Self::Div(a, b) | Self::Min(a, b) | Self::Max(a, b) => {
                let inner = a.terms().iter().chain(b.terms()).flat_map(|term| &term.atoms);
                1 + inner.map(Self::depth).max().unwrap_or(0)
            }
        }
    }
}

fn zip_ranges(a: &Dim, b: &Dim, pick: fn(i128, i128) -> i128) -> (i128, i128) {
    let (a, b) = (a.range(), b.range());
    (pick(a.0, b.0), pick(a.1, b.1))
}

fn multiply_ranges(a: (i128, i128), b: (i128, i128)) -> (i128, i128) {
    let corners =
        [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(x, y)| x.saturating_mul(y));
    corners.iter().fold((i128::MAX, i128::MIN), |(low, high), &c| (low.min(c), high.max(c)))
}
