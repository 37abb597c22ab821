//! The dims of a stored program, each listed once, after those that it is made of.

use std::collections::HashMap;

use gradfuse_ir::{Atom, Dim, Result, Term};
use serde::{Deserialize, Serialize};

use super::damaged;

/// A position in the list.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DimId(usize);

/// The coefficient and the atoms of each term.
#[derive(Serialize, Deserialize)]
pub struct StoredDim(Vec<(i64, Vec<StoredAtom>)>);

#[derive(Serialize, Deserialize)]
enum StoredAtom {
    Symbol(String),
    Div(DimId, DimId),
    Min(DimId, DimId),
    Max(DimId, DimId),
}

#[derive(Default)]
pub struct DimWriter {
    pub list: Vec<StoredDim>,
    known: HashMap<Dim, DimId>,
}

pub struct DimReader(Vec<Dim>);

impl DimWriter {
    pub fn id(&mut self, dim: &Dim) -> DimId {
        if let Some(&id) = self.known.get(dim) {
            return id;
        }
        let term =
            |term: &Term| (term.coefficient, term.atoms.iter().map(|it| self.atom(it)).collect());
        let stored = StoredDim(dim.terms().iter().map(term).collect());
        self.list.push(stored);
        *self.known.entry(dim.clone()).or_insert(DimId(self.list.len() - 1))
    }

    pub fn ids(&mut self, dims: &[Dim]) -> Vec<DimId> {
        dims.iter().map(|dim| self.id(dim)).collect()
    }

    fn atom(&mut self, atom: &Atom) -> StoredAtom {
        match atom {
            Atom::Symbol(symbol) => StoredAtom::Symbol(symbol.name.to_string()),
            Atom::Div(a, b) => StoredAtom::Div(self.id(a), self.id(b)),
            Atom::Min(a, b) => StoredAtom::Min(self.id(a), self.id(b)),
            Atom::Max(a, b) => StoredAtom::Max(self.id(a), self.id(b)),
            Atom::Index(_) => unreachable!("a plan's sizes depend on open dims alone"),
        }
    }
}

impl DimReader {
    pub fn new(list: Vec<StoredDim>) -> Result<Self> {
        let mut reader = Self(Vec::new());
        for StoredDim(terms) in list {
            let terms = terms.into_iter().map(|(coefficient, atoms)| {
                let atoms = atoms.into_iter().map(|it| reader.atom(it)).collect::<Result<_>>()?;
                Ok(Dim::from(Term { atoms, coefficient }))
            });
            let dim = terms.sum::<Result<_>>()?;
            reader.0.push(dim);
        }
        Ok(reader)
    }

    pub fn dim(&self, DimId(position): DimId) -> Result<Dim> {
        self.0.get(position).cloned().ok_or_else(damaged)
    }

    pub fn dims(&self, ids: &[DimId]) -> Result<Vec<Dim>> {
        ids.iter().map(|&id| self.dim(id)).collect()
    }

    fn atom(&self, atom: StoredAtom) -> Result<Atom> {
        Ok(match atom {
            StoredAtom::Symbol(name) => Atom::symbol(&name),
            StoredAtom::Div(a, b) => Atom::Div(self.dim(a)?, self.dim(b)?),
            StoredAtom::Min(a, b) => Atom::Min(self.dim(a)?, self.dim(b)?),
            StoredAtom::Max(a, b) => Atom::Max(self.dim(a)?, self.dim(b)?),
        })
    }
}
