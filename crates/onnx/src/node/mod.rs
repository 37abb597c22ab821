//! What the reader of an op sees of its node.

mod attributes;
mod subgraph;

use std::cell::{Cell, RefCell};
use std::fmt::{self, Display};
use std::rc::Rc;

use gradfuse_import::fold::{Array, Reach};
use gradfuse_import::{Context, SourceNode};
use gradfuse_ir::{DType, Error, Result, Tracer, ensure};

pub(crate) use attributes::{Kind, Setting};

use crate::ops;
use crate::proto::NodeProto;
use crate::scope::{Iteration, Output, Scope};

impl NodeProto {
    pub(crate) fn is_constant(&self) -> bool {
        self.op_type == "Constant" && ops::canonical(&self.domain).is_empty()
    }

    pub(crate) fn qualified_op(&self) -> String {
        match ops::canonical(&self.domain) {
            "" => self.op_type.clone(),
            domain => format!("{domain}::{}", self.op_type),
        }
    }

    /// The node's name or, since that is optional, its first output's.
    pub(crate) fn label(&self) -> &str {
        let mut names = std::iter::once(&self.name).chain(&self.output);
        names.find(|name| !name.is_empty()).map_or("", |name| name)
    }

    /// What a location calls the node: its name, or else its op and its first output.
    pub(crate) fn source_name(&self) -> String {
        match self.name.is_empty() {
            true => format!("{} {}", self.op_type, self.label()),
            false => self.name.clone(),
        }
    }

    pub(crate) fn describe(&self) -> String {
        format!("{} `{}`", self.qualified_op(), self.label())
    }
}

impl Display for NodeProto {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe())
    }
}

/// Notes what is read, so that no input or attribute is ignored by accident.
pub(crate) struct Node<'a, 'b> {
    proto: &'a NodeProto,
    scope: &'a Scope<'a, 'b>,
    inputs_read: Cell<usize>,
    attributes_read: RefCell<Vec<&'static str>>,
}

impl<'a, 'b> Node<'a, 'b> {
    /// Adds the node to the graph, and gives its results.
    pub fn read<T>(
        proto: &'a NodeProto,
        scope: &'a Scope<'a, 'b>,
        reader: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let node = Self { proto, scope, inputs_read: 0.into(), attributes_read: vec![].into() };
        let results = reader(&node);
        // The builder's error came first, and the reader's may only follow from it.
        let results = scope.context.builder.status().and(results)?;
        let (read, given) = (node.inputs_read.get(), proto.input.len());
        ensure!(given <= read, "expected at most {read} inputs, got {given}");
        let read = node.attributes_read.into_inner();
        // The standard keeps names that begin with two underscores for tools' own notes.
        let mut names = proto.attribute.iter().map(|each| &*each.name);
        match names.find(|name| !read.contains(name) && !name.starts_with("__")) {
            Some(name) => Err(Error::Unsupported(format!("the attribute `{name}` is unknown"))),
            None => Ok(results),
        }
    }

    /// Those that have no name count too.
    pub fn declared_outputs(&self) -> usize {
        self.proto.output.len()
    }

    pub fn output_count(&self) -> usize {
        self.proto.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn all_inputs(&self) -> Result<Vec<Tracer<'b>>> {
        (0..self.proto.input.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub fn inputs_from(&self, first: usize) -> Result<Vec<Tracer<'b>>> {
        (first..self.proto.input.len()).map(|position| self.input(position)).collect()
    }

    /// Whether an input is a weight whose elements are all 0.
    pub fn is_zeros(&self, position: usize) -> bool {
        let weight = self.input_name(position).and_then(|name| self.scope.weight(name));
        weight.is_some_and(|it| {
            it.tensor.as_ref().is_ok_and(|it| it.bytes().iter().all(|&byte| byte == 0))
        })
    }

    /// The least and greatest value of an input. Integers of 4 bits are held in a `dtype` of 8.
    pub fn integer_range(&self, position: usize, dtype: DType) -> (i64, i64) {
        let weight = self.input_name(position).and_then(|name| self.scope.weight(name));
        match weight.and_then(|it| it.nibbles.as_ref()) {
            Some(nibbles) if nibbles.is_signed => (-8, 7),
            Some(_) => (0, 15),
            None => dtype.integer_range(),
        }
    }

    /// The seed for its random numbers, which differs in each iteration of a loop, and its own stream.
    pub fn seed_and_stream(&self, own_seed: Option<f64>) -> (Tracer<'b>, i64) {
        let builder = self.builder();
        let (seed, stream) = match own_seed {
            Some(seed) => (builder.scalar(seed.to_bits() as i64, DType::I64), 0),
            None => (builder.seed(), self.scope.stream_of(self.proto)),
        };
        (self.scope.iteration.map_or(seed, |Iteration(iteration)| seed ^ iteration), stream)
    }

    pub fn is_in_loop(&self) -> bool {
        self.scope.iteration.is_some()
    }

    /// Whether no other way to read the file is left to try.
    pub fn is_last_resort(&self) -> bool {
        self.scope.context.specialises && !self.scope.context.decisions.is_searching()
    }

    pub fn sequence(&self, position: usize) -> Result<Rc<[Tracer<'b>]>> {
        self.scope.sequence(self.required_name(position)?)
    }

    /// An input that may be a tensor or a sequence.
    pub fn any_input(&self, position: usize) -> Result<Output<'b>> {
        self.scope.output(self.required_name(position)?)
    }
}

impl<'b> SourceNode<'b> for Node<'_, 'b> {
    fn context(&self) -> &Context<'_, 'b> {
        self.scope.context
    }

    fn place(&self) -> &dyn Display {
        self.proto
    }

    fn input_name(&self, position: usize) -> Option<&str> {
        self.inputs_read.set(self.inputs_read.get().max(position + 1));
        self.proto.input.get(position).map(String::as_str).filter(|it| !self.scope.is_absent(it))
    }

    fn optional_input(&self, position: usize) -> Result<Option<Tracer<'b>>> {
        self.input_name(position).map(|name| self.scope.tracer(name)).transpose()
    }

    /// A weight that only decides a shape stays out of the graph.
    fn fold(&self, position: usize, reach: Reach) -> Result<Option<Rc<Array>>> {
        self.scope.fold(self.required_name(position)?, reach)
    }
}
