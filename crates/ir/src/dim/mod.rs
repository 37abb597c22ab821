//! Symbolic integers: the lengths of axes, and the positions that kernels compute from them.
//!
//! A [`Dim`] is a polynomial over [`Atom`]s in a canonical form, so equal polynomials compare
//! equal. Two dims that compare unequal may still always have the same value.

mod arithmetic;
mod bounds;
mod display;
mod division;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::limits::MAX_ELEMENTS;

/// The value of each open dim in one run.
pub type Bindings = BTreeMap<Arc<str>, i64>;

/// A sum of terms, sorted by their atoms, with no coefficient of 0.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dim(Arc<[Term]>);

/// A coefficient times a sorted product of atoms.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    pub atoms: Vec<Atom>,
    pub coefficient: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Atom {
    Symbol(Arc<Symbol>),
    /// Appears only below the graph.
    Index(Index),
    /// Rounds down. Division by 0 gives 0.
    Div(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
}

/// An open dim. In a graph of one size class, it also has what that class knows of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    pub name: Arc<str>,
    /// It is any length from 0 to this.
    pub most: i64,
    /// It is a multiple of this.
    pub factor: i64,
    /// Its size hint, which is otherwise guessed.
    pub likely: Option<i64>,
}

/// A position in `0..extent`, such as a loop counter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index {
    pub id: u32,
    pub extent: Dim,
}

impl Dim {
    pub fn symbol(name: &str) -> Self {
        Atom::symbol(name).into()
    }

    #[doc(hidden)]
    pub fn terms(&self) -> &[Term] {
        &self.0
    }

    pub fn as_constant(&self) -> Option<i64> {
        match self.terms() {
            [] => Some(0),
            [term] if term.atoms.is_empty() => Some(term.coefficient),
            _ => None,
        }
    }

    pub fn is(&self, constant: i64) -> bool {
        self.as_constant() == Some(constant)
    }

    #[doc(hidden)]
    pub fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [Term { atoms, coefficient: 1 }] if atoms.len() == 1 => atoms.first(),
            _ => None,
        }
    }

    pub fn as_symbol(&self) -> Option<&Arc<str>> {
        self.as_atom()?.name()
    }

    /// Whether any atom, at any depth, passes `test`. The extents of indices are not searched.
    #[doc(hidden)]
    pub fn any_atom(&self, test: &mut impl FnMut(&Atom) -> bool) -> bool {
        self.terms().iter().flat_map(|term| &term.atoms).any(|atom| atom.any(test))
    }

    #[doc(hidden)]
    pub fn for_each_atom(&self, mut visit: impl FnMut(&Atom)) {
        self.any_atom(&mut |atom| {
            visit(atom);
            false
        });
    }

    /// The names of the open dims in it.
    #[doc(hidden)]
    pub fn symbols(&self) -> BTreeSet<Arc<str>> {
        let mut names = BTreeSet::new();
        self.for_each_atom(|atom| names.extend(atom.name().cloned()));
        names
    }

    #[doc(hidden)]
    pub fn has_indices(&self) -> bool {
        self.any_atom(&mut |atom| matches!(atom, Atom::Index(_)))
    }

    #[doc(hidden)]
    pub fn depends_on(&self, index: &Index) -> bool {
        self.any_atom(&mut |atom| atom.is_index(index))
    }

    /// The change in this dim for each step of `index`, if it is linear in `index`.
    #[doc(hidden)]
    pub fn stride_along(&self, index: &Index) -> Option<Self> {
        let (stride, rest) = self.factor_out(&Atom::Index(index.clone()));
        (!stride.depends_on(index) && !rest.depends_on(index)).then_some(stride)
    }

    /// Replaces the atoms for which `replace` gives a dim, and simplifies the result.
    #[doc(hidden)]
    pub fn substitute(&self, replace: &impl Fn(&Atom) -> Option<Self>) -> Self {
        if !self.any_atom(&mut |atom| replace(atom).is_some()) {
            return self.clone();
        }
        let rebuilt = |atom: &Atom| {
            replace(atom).unwrap_or_else(|| match atom {
                Atom::Symbol(_) | Atom::Index(_) => atom.clone().into(),
                Atom::Div(a, b) => a.substitute(replace).floor_div(b.substitute(replace)),
                Atom::Min(a, b) => a.substitute(replace).least(b.substitute(replace)),
                Atom::Max(a, b) => a.substitute(replace).greatest(b.substitute(replace)),
            })
        };
        let product =
            |term: &Term| term.atoms.iter().map(rebuilt).product::<Self>() * term.coefficient;
        self.terms().iter().map(product).sum()
    }

    #[doc(hidden)]
    pub fn with_index(&self, index: &Index, value: &Self) -> Self {
        self.substitute(&|atom| atom.is_index(index).then(|| value.clone()))
    }

    /// This dim where each of its indices is at its last value.
    #[doc(hidden)]
    pub fn at_last_indices(&self) -> Self {
        self.substitute(&|atom| match atom {
            Atom::Index(index) => Some(index.extent.at_last_indices() - 1),
            _ => None,
        })
    }

    /// The value for these open dims; `None` if one is missing or the arithmetic overflows.
    pub fn evaluate(&self, bindings: &Bindings) -> Option<i64> {
        self.evaluate_with(&|atom| bindings.get(atom.name()?).copied())
    }

    /// The value when `leaf` gives that of each symbol and index.
    #[doc(hidden)]
    pub fn evaluate_with(&self, leaf: &impl Fn(&Atom) -> Option<i64>) -> Option<i64> {
        let both = |a: &Self, b: &Self| a.evaluate_with(leaf).zip(b.evaluate_with(leaf));
        self.terms().iter().try_fold(0i64, |sum, term| {
            let product = term.atoms.iter().try_fold(term.coefficient, |product, atom| {
                product.checked_mul(match atom {
                    Atom::Symbol(_) | Atom::Index(_) => leaf(atom),
                    Atom::Div(a, b) => both(a, b).map(|(a, b)| division::floor_div(a, b)),
                    Atom::Min(a, b) => both(a, b).map(|(a, b)| a.min(b)),
                    Atom::Max(a, b) => both(a, b).map(|(a, b)| a.max(b)),
                }?)
            });
            sum.checked_add(product?)
        })
    }

    /// Splits into the terms that pass `test`, and the others.
    #[doc(hidden)]
    pub fn partition(&self, test: impl Fn(&Term) -> bool) -> (Self, Self) {
        let (passed, failed): (Vec<_>, Vec<_>) = self.terms().iter().cloned().partition(test);
        (Self(passed.into()), Self(failed.into()))
    }

    /// Writes this dim as `factor * atom + rest`.
    fn factor_out(&self, atom: &Atom) -> (Self, Self) {
        let (multiples, rest) = self.partition(|term| term.atoms.contains(atom));
        let unit = Term { atoms: vec![atom.clone()], coefficient: 1 };
        (Self::from_terms(multiples.terms().iter().filter_map(|term| term.divide(&unit))), rest)
    }

    fn from_terms(terms: impl IntoIterator<Item = Term>) -> Self {
        let mut terms: Vec<Term> = terms.into_iter().collect();
        terms.sort_unstable_by(|a, b| a.atoms.cmp(&b.atoms));
        terms.dedup_by(|next, kept| {
            let alike = next.atoms == kept.atoms;
            if alike {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            alike
        });
        terms.retain(|term| term.coefficient != 0);
        Self(terms.into())
    }
}

impl Atom {
    pub fn symbol(name: &str) -> Self {
        let symbol = Symbol { name: name.into(), most: MAX_ELEMENTS, factor: 1, likely: None };
        Self::Symbol(symbol.into())
    }

    /// `None` unless it is an open dim.
    pub fn name(&self) -> Option<&Arc<str>> {
        if let Self::Symbol(symbol) = self { Some(&symbol.name) } else { None }
    }

    /// Whether this atom, or one inside it, passes `test`.
    pub fn any(&self, test: &mut impl FnMut(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Symbol(_) | Self::Index(_) => false,
                Self::Div(a, b) | Self::Min(a, b) | Self::Max(a, b) => {
                    a.any_atom(test) || b.any_atom(test)
                }
            }
    }

    pub fn is_index(&self, index: &Index) -> bool {
        matches!(self, Self::Index(other) if other.id == index.id)
    }

    pub fn has_indices(&self) -> bool {
        self.any(&mut |atom| matches!(atom, Self::Index(_)))
    }
}

impl From<Term> for Dim {
    fn from(term: Term) -> Self {
        Self::from_terms([term])
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Self {
        Term { atoms: vec![atom], coefficient: 1 }.into()
    }
}

impl From<&Index> for Dim {
    fn from(index: &Index) -> Self {
        Atom::Index(index.clone()).into()
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl From<i64> for Dim {
    fn from(coefficient: i64) -> Self {
        Term { atoms: Vec::new(), coefficient }.into()
    }
}

impl From<i32> for Dim {
    fn from(constant: i32) -> Self {
        i64::from(constant).into()
    }
}

impl From<usize> for Dim {
    fn from(length: usize) -> Self {
        i64::try_from(length).unwrap_or(i64::MAX).into()
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Self::symbol(name)
    }
}
