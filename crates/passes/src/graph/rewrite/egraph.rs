//! The language of the e-graph, and the analysis that gives each class its facts.

use std::collections::HashMap;

use egg::{Analysis, DidMerge, Id, Language};
use gradfuse_ir::infer::infer;
use gradfuse_ir::{Op, Result, Type, Value};
use indexmap::IndexSet;
use itertools::Itertools;

pub type EGraph = egg::EGraph<Term, Typing>;

/// Ops and types are interned, so that terms are ordered and quick to hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypesId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Head {
    Op(OpId),
    /// One result of an op that has several.
    Result(usize),
    /// A value that the new graph has already.
    Built(Value, TypesId),
    /// A value of an earlier region that rules may match, but that the new graph lacks.
    Missing(Value, TypesId),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    pub head: Head,
    pub operands: Vec<Id>,
}

impl Language for Term {
    type Discriminant = Head;

    fn discriminant(&self) -> Head {
        self.head
    }

    fn matches(&self, other: &Self) -> bool {
        self.head == other.head && self.operands.len() == other.operands.len()
    }

    fn children(&self) -> &[Id] {
        &self.operands
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.operands
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub types: TypesId,
    pub provenance: Provenance,
    /// Whether it must be rounded just as it is written.
    pub is_exact: bool,
}

/// A class that has values of two provenances has the later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provenance {
    /// A rule made it, from no cotangent.
    Rule,
    Gradient,
    Forward,
}

impl Facts {
    pub fn learn(&mut self, provenance: Provenance, is_exact: bool) {
        self.provenance = self.provenance.max(provenance);
        self.is_exact |= is_exact;
    }
}

#[derive(Default)]
pub struct Typing {
    ops: IndexSet<Op>,
    types: IndexSet<Vec<Type>>,
    inferred: HashMap<(OpId, Vec<TypesId>), TypesId>,
}

impl Typing {
    pub fn op(&self, id: OpId) -> &Op {
        &self.ops[id.0]
    }

    pub fn types(&self, id: TypesId) -> &[Type] {
        &self.types[id.0]
    }

    pub fn intern(&mut self, ty: &Type) -> TypesId {
        TypesId(self.types.insert_full(vec![ty.clone()]).0)
    }

    fn infer(&mut self, op: OpId, operands: Vec<TypesId>) -> Result<TypesId> {
        let key = (op, operands);
        if let Some(&known) = self.inferred.get(&key) {
            return Ok(known);
        }
        let operands = key.1.iter().flat_map(|&id| self.types(id)).collect_vec();
        let types = infer(self.op(op), &operands)?.types;
        let id = TypesId(self.types.insert_full(types).0);
        self.inferred.insert(key, id);
        Ok(id)
    }
}

impl Analysis<Term> for Typing {
    type Data = Facts;

    fn make(egraph: &mut EGraph, term: &Term, _: Id) -> Facts {
        let is_gradient =
            term.operands.iter().any(|&id| egraph[id].data.provenance == Provenance::Gradient);
        let provenance = if is_gradient { Provenance::Gradient } else { Provenance::Rule };
        let operands = operand_types(egraph, &term.operands);
        let typing = &mut egraph.analysis;
        let types = match term.head {
            Head::Op(op) => typing.inferred[&(op, operands)],
            Head::Result(result) => typing.intern(&typing.types(operands[0])[result].clone()),
            Head::Built(_, types) | Head::Missing(_, types) => types,
        };
        Facts { types, provenance, is_exact: false }
    }

    /// A class's users keep their own facts, so none is made again.
    fn merge(&mut self, kept: &mut Facts, other: Facts) -> DidMerge {
        assert_eq!(kept.types, other.types, "only values of one type are merged");
        kept.learn(other.provenance, other.is_exact);
        DidMerge(false, false)
    }
}

/// The only way to make a term of an op, so that every term is well typed.
pub fn typed_term(egraph: &mut EGraph, op: Op, operands: Vec<Id>) -> Result<Term> {
    let types = operand_types(egraph, &operands);
    let op = OpId(egraph.analysis.ops.insert_full(op).0);
    egraph.analysis.infer(op, types)?;
    Ok(Term { head: Head::Op(op), operands })
}

fn operand_types(egraph: &EGraph, operands: &[Id]) -> Vec<TypesId> {
    operands.iter().map(|&operand| egraph[operand].data.types).collect()
}
