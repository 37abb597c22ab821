//! The right side of a rule, and the one applier that adds it to the e-graph.

use egg::Id;
use gradfuse_ir::{BinaryOp, DType, Dim, Op, ReduceOp, Scalar, UnaryOp};

use super::class::Class;
use super::egraph::{EGraph, Facts, typed_term};

#[derive(Clone)]
pub enum Expr {
    Class(Id),
    Apply(Op, Vec<Expr>),
}

impl From<Class<'_>> for Expr {
    fn from(class: Class) -> Self {
        Self::Class(class.id)
    }
}

impl Expr {
    pub fn scalar(value: impl Into<Scalar>, dtype: DType) -> Self {
        Self::Apply(Op::Scalar(value.into().cast(dtype.arithmetic()), dtype), Vec::new())
    }

    pub fn dim(dim: &Dim, dtype: DType) -> Self {
        match dim.as_constant() {
            Some(constant) => Self::scalar(constant, dtype),
            None => Self::Apply(Op::Dim(dim.clone(), dtype), Vec::new()),
        }
    }

    pub fn unary(op: Op, x: impl Into<Self>) -> Self {
        Self::Apply(op, vec![x.into()])
    }

    pub fn binary(op: BinaryOp, a: impl Into<Self>, b: impl Into<Self>) -> Self {
        Self::Apply(Op::Binary(op), vec![a.into(), b.into()])
    }

    pub fn negation(x: impl Into<Self>) -> Self {
        Self::unary(Op::Unary(UnaryOp::Neg), x)
    }

    pub fn sum(x: impl Into<Self>, axes: &[usize]) -> Self {
        let op = Op::Reduce { op: ReduceOp::Sum, axes: axes.to_vec() };
        if axes.is_empty() { x.into() } else { Self::unary(op, x) }
    }

    pub fn broadcast(x: impl Into<Self>, shape: &[Dim]) -> Self {
        Self::unary(Op::Broadcast(shape.to_vec()), x)
    }

    /// Makes this expression, broadcast if it is smaller, a form of `class`, and tells whether
    /// that is news. One that is ill typed, such as a step past the limit, is left out.
    pub fn equate(self, egraph: &mut EGraph, class: Id) -> bool {
        let broadcast = Self::broadcast(self, Class::new(egraph, class).shape());
        let Facts { types, is_exact, .. } = egraph[class].data;
        let added = broadcast.add(egraph, is_exact).filter(|&id| egraph[id].data.types == types);
        added.is_some_and(|id| egraph.union(class, id))
    }

    /// The parts of an exact value are exact too.
    fn add(self, egraph: &mut EGraph, is_exact: bool) -> Option<Id> {
        let (op, operands) = match self {
            Self::Class(id) => return Some(id),
            Self::Apply(op, operands) => (op, operands),
        };
        let operands: Vec<_> = operands
            .into_iter()
            .map(|operand| operand.add(egraph, is_exact))
            .collect::<Option<_>>()?;
        if matches!(&op, Op::Broadcast(shape) if shape == Class::new(egraph, operands[0]).shape()) {
            return Some(operands[0]);
        }
        let term = typed_term(egraph, op, operands).ok()?;
        let id = egraph.add(term);
        egraph[id].data.is_exact |= is_exact;
        Some(id)
    }
}
