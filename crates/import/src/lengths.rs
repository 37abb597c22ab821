//! Keeps the dims of an imported graph plain.

use std::cell::RefCell;
use std::collections::HashSet;

use gradfuse_ir::{Atom, Dim, Result, Tracer, Window};
use itertools::Itertools;

/// How many of the latest lengths a proof may try.
const FACTS_TRIED: usize = 16;

/// The lengths of the axes so far. A run checks that none is negative, which a proof can rest on
/// where a length such as `(T - 80) / 320` does not show it.
#[derive(Clone, Default)]
pub struct Lengths {
    seen: RefCell<HashSet<Dim>>,
    facts: RefCell<Vec<Dim>>,
    /// Dims that folding took not to be negative, and that the guard says are.
    pub refuted: RefCell<HashSet<Dim>>,
}

impl Lengths {
    pub fn note(&self, shape: Vec<Dim>) {
        for length in shape.into_iter().filter(|length| length.as_constant().is_none()) {
            if self.seen.borrow_mut().insert(length.clone()) && !length.is_nonnegative() {
                self.facts.borrow_mut().push(length);
            }
        }
    }

    /// Goes back to what an earlier clone knew.
    pub fn restore(&self, earlier: Self) {
        self.seen.swap(&earlier.seen);
        self.facts.swap(&earlier.facts);
        self.refuted.swap(&earlier.refuted);
    }

    pub fn is_nonnegative(&self, dim: &Dim) -> bool {
        if let Some(constant) = dim.as_constant() {
            return constant >= 0;
        }
        if let Some(Atom::Min(a, b)) = dim.as_atom() {
            return self.is_nonnegative(a) && self.is_nonnegative(b);
        }
        let facts = self.facts.borrow();
        dim.is_nonnegative()
            || self.seen.borrow().contains(dim)
            || facts.iter().rev().take(FACTS_TRIED).any(|fact| (dim - fact).is_nonnegative())
    }

    pub fn least(&self, a: &Dim, b: &Dim) -> Dim {
        self.sorted(a, b).map_or_else(|| a.least(b), |[low, _]| low.clone())
    }

    pub fn greatest(&self, a: &Dim, b: &Dim) -> Dim {
        self.sorted(a, b).map_or_else(|| a.greatest(b), |[_, high]| high.clone())
    }

    fn sorted<'d>(&self, a: &'d Dim, b: &'d Dim) -> Option<[&'d Dim; 2]> {
        [[a, b], [b, a]].into_iter().find(|&[low, high]| self.is_nonnegative(&(high - low)))
    }
}

pub fn atom_count(dim: &Dim) -> usize {
    let mut count = 0;
    dim.for_each_atom(|_| count += 1);
    count
}

/// Of lengths that a run will check to be equal, the one that costs least to compute with.
pub fn plainest<'d>(lengths: impl Iterator<Item = &'d Dim>) -> Option<&'d Dim> {
    lengths.min_by_key(|length| {
        let scaled = length.terms().iter().filter(|term| !term.atoms.is_empty());
        (atom_count(length), scaled.map(|term| term.coefficient.unsigned_abs()).max())
    })
}

/// Requires `x` to have `shape`, and gives it those names for its lengths. A slice does that with
/// no arithmetic on positions, where a reshape would divide them by the old names.
pub fn renamed<'b>(
    x: Tracer<'b>,
    shape: &[Dim],
    reason: impl Fn() -> String,
) -> Result<Tracer<'b>> {
    for (own, wanted) in x.shape().iter().zip_eq(shape).filter(|(own, wanted)| own != wanted) {
        x.builder().require(own, wanted, reason())?;
    }
    Ok(x.slice(shape.iter().map(|length| Window::contiguous(0, length)).collect()))
}
