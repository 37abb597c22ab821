//! Builds graphs from expressions that read like formulas.
//!
//! Methods that return a bare [`Tracer`] do not stop at a mistake. The builder keeps the first
//! error, and [`Builder::finish`] returns it.

mod control;
mod elementwise;
mod general_scan;
mod locations;
mod rebuild;
mod region;
mod scan;
mod shapes;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;

use crate::composite::{Attribute, Composite};
use crate::graph::NodeId;
use crate::infer::infer;
use crate::limits::MAX_NODES;
use crate::{
    Check, DType, Dim, Error, Graph, Location, Op, Requirement, Result, Scalar, Shape, Tensor,
    Type, Value,
};

pub use elementwise::Operand;
pub use locations::LocationGuard;
pub use region::{OpenRegion, Region};
pub use scan::ScanOperands;

/// A graph under construction. Adding the same op on the same operands twice gives one node.
#[derive(Default)]
pub struct Builder {
    graph: RefCell<Graph>,
    known: RefCell<HashMap<(Op, Vec<Value>), NodeId>>,
    first_error: RefCell<Option<Error>>,
    /// By name, since either side may be declared later.
    aliases: RefCell<Vec<(String, String)>>,
    /// That of the nodes that are added now.
    location: RefCell<Location>,
    /// The nodes of closed regions, which the finished graph will not have.
    enclosed: RefCell<HashSet<NodeId>>,
    /// The names that a new computed dim must avoid.
    dims: RefCell<HashSet<Arc<str>>>,
}

/// A value of a graph under construction.
#[derive(Clone, Copy)]
pub struct Tracer<'b> {
    builder: &'b Builder,
    value: Value,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// A builder for the body of a scan in this one's graph.
    pub(crate) fn nested(&self) -> Self {
        Self { location: self.location.clone(), dims: self.dims.clone(), ..Self::default() }
    }

    pub fn input(&self, name: &str, ty: Type) -> Tracer<'_> {
        self.apply(Op::Input { name: name.into(), ty }, &[]).labelled(name)
    }

    /// A named constant, which can have a gradient.
    pub fn weight(&self, name: &str, tensor: Tensor) -> Tracer<'_> {
        self.apply(Op::Constant { name: Some(name.into()), tensor }, &[]).labelled(name)
    }

    pub(crate) fn fix_input(&self, name: &str, value: Tensor) {
        self.graph.borrow_mut().fixed_inputs.insert(name.into(), value);
    }

    pub fn constant(&self, tensor: Tensor) -> Tracer<'_> {
        let only_value = tensor.values().next().filter(|_| tensor.shape().is_empty());
        match only_value {
            Some(value) => self.scalar(value, tensor.dtype()),
            None => self.apply(Op::Constant { name: None, tensor }, &[]),
        }
    }

    pub fn scalar(&self, value: impl Into<Scalar>, dtype: DType) -> Tracer<'_> {
        self.apply(Op::Scalar(value.into().cast(dtype.arithmetic()), dtype), &[])
    }

    /// A tensor with `value` in every element.
    pub fn full(&self, value: impl Into<Scalar>, ty: &Type) -> Tracer<'_> {
        self.scalar(value, ty.dtype).broadcast(&ty.shape)
    }

    pub fn dim(&self, dim: impl Into<Dim>, dtype: DType) -> Tracer<'_> {
        let dim = dim.into();
        match dim.as_constant() {
            Some(constant) => self.scalar(constant, dtype),
            None => self.apply(Op::Dim(dim, dtype), &[]),
        }
    }

    pub fn iota(&self, length: impl Into<Dim>, dtype: DType) -> Tracer<'_> {
        self.apply(Op::Iota(length.into(), dtype), &[])
    }

    /// Fails the run at the first element where `condition` is false. See [`Check`].
    pub fn check(&self, condition: Tracer, value: Tracer, message: &str, limit: impl Into<Dim>) {
        let check = Op::Check(Check { message: message.into(), limit: limit.into() });
        let added = self.add(check, &[condition, value.broadcast(&condition.shape())]);
        added.map_or_else(|error| self.fail(error), drop);
    }

    /// Adds the composite op called `name`. `None` leaves out an optional operand.
    pub fn composite(
        &self,
        name: &str,
        operands: &[Option<Tracer>],
        attributes: &[(&str, Attribute)],
    ) -> Result<Vec<Tracer<'_>>> {
        let given = operands.iter().map(Option::is_some).collect_vec();
        let composite = Composite::new(name, &given, attributes)?;
        self.add(Op::Composite(composite), &operands.iter().flatten().copied().collect_vec())
    }

    /// Adds exactly this node, with no broadcasting and no shortcuts.
    #[doc(hidden)]
    pub fn add(&self, op: Op, operands: &[Tracer]) -> Result<Vec<Tracer<'_>>> {
        self.ensure_visible(operands).map_err(|error| error.context(op.name()))?;
        let key = (op, operands.iter().map(|operand| operand.value).collect_vec());
        let existing = self.known.borrow().get(&key).copied();
        let id = existing.map_or_else(|| self.insert(key), Ok)?;
        Ok(self.graph.borrow().results(id).map(|value| Tracer { builder: self, value }).collect())
    }

    /// Adds an op with one result, keeping any error for later.
    #[doc(hidden)]
    pub fn apply(&self, op: Op, operands: &[Tracer]) -> Tracer<'_> {
        self.or_fail(self.add(op, operands).map(|results| results[0]))
    }

    /// Requires two dims to be equal: now if that can be decided, and otherwise at each run.
    pub fn require(&self, left: &Dim, right: &Dim, reason: impl ToString) -> Result<()> {
        let requirements = &mut self.graph.borrow_mut().requirements;
        let is_known = |known: &Requirement| {
            [(left, right), (right, left)].contains(&(&known.left, &known.right))
        };
        if !requirements.iter().any(is_known) {
            requirements.extend(Requirement::unless_proved(left, right, reason)?);
        }
        Ok(())
    }

    pub fn output(&self, name: &str, value: Tracer) {
        match self.ensure_visible(&[value]) {
            Ok(()) => self.graph.borrow_mut().outputs.push((name.into(), value.value)),
            Err(error) => self.fail(error.context(format!("output `{name}`"))),
        }
    }

    /// Lets `output` overwrite `input` when that is part of a program's state. [`Self::finish`]
    /// checks that both exist and have one type, and that neither has another alias.
    pub fn alias(&self, input: &str, output: &str) {
        self.aliases.borrow_mut().push((input.into(), output.into()));
    }

    /// The first error so far, if there was one.
    pub fn status(&self) -> Result<()> {
        self.first_error.borrow().clone().map_or(Ok(()), Err)
    }

    /// Forgets the first error, and gives it.
    #[doc(hidden)]
    pub fn take_status(&self) -> Result<()> {
        self.first_error.take().map_or(Ok(()), Err)
    }

    pub fn finish(self) -> Result<Graph> {
        self.status()?;
        let (graph, aliases) = (self.graph.into_inner(), self.aliases.into_inner());
        let enclosed = self.enclosed.into_inner();
        let graph = if enclosed.is_empty() { graph } else { graph.without(&enclosed) };
        if aliases.is_empty() { Ok(graph) } else { graph.with_aliases(&aliases) }
    }

    fn insert(&self, (op, operands): (Op, Vec<Value>)) -> Result<NodeId> {
        let mut graph = self.graph.borrow_mut();
        if graph.node_count() >= MAX_NODES {
            return Err(Error::Limit(format!("the graph is past the limit of {MAX_NODES} nodes")));
        }
        let operand_types = operands.iter().map(|&value| graph.ty(value)).collect_vec();
        let inferred = infer(&op, &operand_types).map_err(|error| error.context(op.name()))?;
        let node = graph.push(op.clone(), &operands, inferred.types, &self.location.borrow());
        graph.implied.extend(inferred.requirements.into_iter().map(|each| (node, each)));
        self.dims.borrow_mut().extend(op.binds().iter().cloned());
        if let Op::Input { ty, .. } = &op {
            self.dims.borrow_mut().extend(ty.shape.iter().flat_map(Dim::symbols));
            graph.inputs.push(Value { node, result: 0 });
        } else {
            self.known.borrow_mut().insert((op, operands), node);
        }
        Ok(node)
    }

    fn fail(&self, error: Error) {
        self.first_error.borrow_mut().get_or_insert(error);
    }

    /// Keeps an error for later, and gives a stand-in so that the formula can go on.
    fn or_fail<'b>(&'b self, result: Result<Tracer<'b>>) -> Tracer<'b> {
        result.unwrap_or_else(|error| {
            self.fail(error);
            let (op, ty) = (Op::Scalar(0.0.into(), DType::F32), Type::scalar(DType::F32));
            let node = self.graph.borrow_mut().push(op, &[], vec![ty], &Location::default());
            Tracer { builder: self, value: Value { node, result: 0 } }
        })
    }
}

impl<'b> Tracer<'b> {
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    #[doc(hidden)]
    pub fn value(self) -> Value {
        self.value
    }

    /// The op that made this value.
    #[doc(hidden)]
    pub fn op(self) -> Op {
        self.builder.graph.borrow().op(self.value.node).clone()
    }

    /// The operands of the op that made this value.
    #[doc(hidden)]
    pub fn operands(self) -> Vec<Self> {
        let values = self.builder.graph.borrow().operands(self.value.node);
        values.into_iter().map(|value| Self { value, ..self }).collect()
    }

    pub fn ty(self) -> Type {
        self.builder.graph.borrow().ty(self.value).clone()
    }

    pub fn dtype(self) -> DType {
        self.builder.graph.borrow().ty(self.value).dtype
    }

    pub fn shape(self) -> Shape {
        self.ty().shape
    }

    pub fn rank(self) -> usize {
        self.builder.graph.borrow().ty(self.value).rank()
    }

    /// Names this value in messages and in text, unless it has a name already.
    pub fn labelled(self, label: &str) -> Self {
        let (Value { node, result }, mut graph) = (self.value, self.builder.graph.borrow_mut());
        graph.node_mut(node).labels[result].get_or_insert_with(|| label.into());
        self
    }

    fn then(self, op: Op) -> Self {
        self.builder.apply(op, &[self])
    }
}
