//! What a rule sees: a class of equal values, and the ways in which it can be computed.

use egg::Id;
use gradfuse_ir::{BinaryOp, DType, Dim, Op, ReduceOp, Scalar, Type, UnaryOp};

use super::egraph::{EGraph, Head, Provenance, Term};

/// The forms of a class that rules see. Until the next rebuild, a class that absorbs a chain such
/// as `x + 0 + 0` has one for each link, and rules try them in pairs and triples.
const MAX_FORMS: usize = 16;

#[derive(Clone, Copy)]
pub struct Class<'e> {
    egraph: &'e EGraph,
    pub id: Id,
}

/// One way to compute a class.
#[derive(Clone, Copy)]
pub struct Form<'e> {
    egraph: &'e EGraph,
    pub op: &'e Op,
    operands: &'e [Id],
}

impl PartialEq for Class<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl<'e> Form<'e> {
    pub fn of(egraph: &'e EGraph, term: &'e Term) -> Option<Self> {
        let Head::Op(op) = term.head else { return None };
        Some(Self { egraph, op: egraph.analysis.op(op), operands: &term.operands })
    }

    pub fn operand(self, position: usize) -> Class<'e> {
        Class::new(self.egraph, self.operands[position])
    }

    pub fn operands(self) -> impl ExactSizeIterator<Item = Class<'e>> {
        self.operands.iter().map(move |&id| Class::new(self.egraph, id))
    }
}

impl<'e> Class<'e> {
    pub fn new(egraph: &'e EGraph, id: Id) -> Self {
        Self { egraph, id: egraph.find(id) }
    }

    /// False for a check, and for the whole of an op with several results. Rules see neither.
    pub fn is_value(self) -> bool {
        self.types().len() == 1
    }

    pub fn ty(self) -> &'e Type {
        &self.types()[0]
    }

    pub fn dtype(self) -> DType {
        self.ty().dtype
    }

    pub fn shape(self) -> &'e [Dim] {
        &self.ty().shape
    }

    /// Whether it is computed from a cotangent, and is no value of the forward graph.
    pub fn is_gradient(self) -> bool {
        self.egraph[self.id].data.provenance == Provenance::Gradient
    }

    /// Whether it must be rounded just as it is written.
    pub fn is_exact(self) -> bool {
        self.egraph[self.id].data.is_exact
    }

    /// Whether an elementwise op sees one element all along `axis`.
    pub fn is_constant_along(self, axis: usize) -> bool {
        self.shape().get(axis).is_none_or(|length| length.is(1))
    }

    /// How many elements a reduction over `axes` combines.
    pub fn count(self, axes: &[usize]) -> Dim {
        axes.iter().map(|&axis| &self.shape()[axis]).product()
    }

    pub fn forms(self) -> impl Iterator<Item = Form<'e>> {
        self.all_forms().take(MAX_FORMS)
    }

    /// The classes that have this one as an operand.
    pub fn users(self) -> impl Iterator<Item = Self> {
        self.egraph[self.id].parents().map(move |id| Self::new(self.egraph, id))
    }

    /// The operands of each form `a op b`.
    pub fn binary(self, op: BinaryOp) -> impl Iterator<Item = (Self, Self)> {
        let forms = self.forms().filter(move |form| matches!(form.op, Op::Binary(o) if *o == op));
        forms.map(|form| (form.operand(0), form.operand(1)))
    }

    /// As [`Self::binary`], in both orders if the op commutes.
    pub fn commuted(self, op: BinaryOp) -> impl Iterator<Item = (Self, Self)> {
        use BinaryOp::{Div, Fmod, Pow, Shl, Shr, Sub};
        let orders = if matches!(op, Sub | Div | Pow | Fmod | Shl | Shr) { 1 } else { 2 };
        self.binary(op).flat_map(move |(a, b)| [(a, b), (b, a)].into_iter().take(orders))
    }

    /// The `x` of each form `-x`.
    pub fn negated(self) -> impl Iterator<Item = Self> {
        let forms = self.forms().filter(|form| matches!(form.op, Op::Unary(UnaryOp::Neg)));
        forms.map(|form| form.operand(0))
    }

    /// The operand and the axes of each form that is a sum.
    pub fn sums(self) -> impl Iterator<Item = (Self, &'e [usize])> {
        self.forms().filter_map(|form| match form.op {
            Op::Reduce { op: ReduceOp::Sum, axes } => Some((form.operand(0), &axes[..])),
            _ => None,
        })
    }

    /// The smallest other value that broadcasts to this one.
    pub fn broadcast_from(self) -> Option<Self> {
        let broadcasts = self.forms().filter(|form| matches!(form.op, Op::Broadcast(_)));
        let sources = broadcasts.map(|form| form.operand(0)).filter(|&source| source != self);
        sources.min_by_key(|x| (x.shape().iter().filter(|n| !n.is(1)).count(), x.shape().len()))
    }

    pub fn unbroadcast(self) -> Self {
        self.broadcast_from().unwrap_or(self)
    }

    /// The value of every element, if it is known.
    pub fn constant(self) -> Option<Scalar> {
        self.unbroadcast().all_forms().find_map(|form| match form.op {
            Op::Scalar(value, _) => Some(*value),
            _ => None,
        })
    }

    pub fn is(self, value: f64) -> bool {
        self.constant().is_some_and(|constant| constant.as_f64() == value)
    }

    fn all_forms(self) -> impl Iterator<Item = Form<'e>> {
        self.egraph[self.id].nodes.iter().filter_map(move |term| Form::of(self.egraph, term))
    }

    fn types(self) -> &'e [Type] {
        self.egraph.analysis.types(self.egraph[self.id].data.types)
    }
}
