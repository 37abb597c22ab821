//! What the reader of an op sees of its node.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use gradfuse_ir::limits::MAX_RANK;
use gradfuse_ir::{
    Attribute, Builder, Dim, Error, Result, Scalar, Tensor, Tracer, ensure, invalid, resolve_axis,
};
use itertools::Itertools;
use prost::Message;

use crate::fold::{Array, Element, Reach};
use crate::lengths::Lengths;
use crate::ops::{self, Reader};
use crate::proto::{AttributeProto, AttributeType, GraphProto, NodeProto};
use crate::scope::Scope;

/// The longest list of integers that an op takes: a pad before and after each axis.
const MAX_LIST: usize = 2 * MAX_RANK;

impl AttributeProto {
    pub(crate) fn graph(&self) -> Result<GraphProto> {
        let graph = GraphProto::decode(self.g.clone());
        graph.map_err(|error| invalid!("the subgraph `{}` is damaged: {error}", self.name))
    }
}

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

    pub(crate) fn describe(&self) -> String {
        format!("{} `{}`", self.qualified_op(), self.label())
    }
}

pub(crate) type Setting = (&'static str, Attribute);

/// The type of an attribute. ONNX holds a flag as an integer.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Flag,
    Int,
    Ints,
    Float,
    Text,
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
    pub fn read(
        proto: &'a NodeProto,
        scope: &'a Scope<'a, 'b>,
        reader: Reader,
    ) -> Result<Vec<Tracer<'b>>> {
        let node = Self { proto, scope, inputs_read: 0.into(), attributes_read: vec![].into() };
        let results = reader(&node);
        // The builder's error came first, and the reader's may only follow from it.
        let results = scope.context.builder.status().and(results)?;
        let (read, given) = (node.inputs_read.get(), proto.input.len());
        ensure!(given <= read, "expected at most {read} inputs, got {given}");
        let read = node.attributes_read.into_inner();
        match proto.attribute.iter().map(|each| &*each.name).find(|name| !read.contains(name)) {
            Some(name) => Err(Error::Unsupported(format!("the attribute `{name}` is unknown"))),
            None => Ok(results),
        }
    }

    pub fn builder(&self) -> &'b Builder {
        self.scope.context.builder
    }

    pub fn lengths(&self) -> &'a Lengths {
        &self.scope.context.folder.lengths
    }

    /// Names this node in the messages of a run.
    pub fn place(&self) -> String {
        self.proto.describe()
    }

    /// Those that have no name count too.
    pub fn declared_outputs(&self) -> usize {
        self.proto.output.len()
    }

    pub fn output_count(&self) -> usize {
        self.proto.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn input(&self, position: usize) -> Result<Tracer<'b>> {
        required(self.optional_input(position)?, position)
    }

    pub fn optional_input(&self, position: usize) -> Result<Option<Tracer<'b>>> {
        self.input_name(position).map(|name| self.scope.tracer(name)).transpose()
    }

    pub fn all_inputs(&self) -> Result<Vec<Tracer<'b>>> {
        (0..self.proto.input.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub fn sequence(&self, position: usize) -> Result<Rc<[Tracer<'b>]>> {
        self.scope.sequence(required(self.input_name(position), position)?)
    }

    pub fn has_input(&self, position: usize) -> bool {
        self.input_name(position).is_some()
    }

    /// The elements of an input if they are few, and depend on no input's values.
    pub fn known(&self, position: usize) -> Result<Option<Rc<Array>>> {
        let array = self.scope.fold(required(self.input_name(position), position)?, Reach::Weights);
        Ok(array?.filter(|array| array.assumptions.is_empty()))
    }

    /// Whether every element of `condition` is known to be true.
    pub fn always_holds(&self, condition: Tracer) -> Result<bool> {
        self.builder().status()?;
        let is_true = |element: &Element| element.fixed().is_some_and(Scalar::is_true);
        let array = self.scope.context.folder.fold(condition, Reach::Literals)?;
        Ok(array.is_some_and(|it| it.assumptions.is_empty() && it.elements.iter().all(is_true)))
    }

    /// The elements of an input that must be known before the run.
    pub fn folded(&self, position: usize) -> Result<Rc<Array>> {
        let name = required(self.input_name(position), position)?;
        self.demanded(self.scope.fold(name, Reach::Inputs)?, &format!("`{name}`"))
    }

    /// Like [`Self::folded`], for one integer that the reader has computed.
    pub fn folded_dim(&self, value: Tracer<'b>, what: &str) -> Result<Dim> {
        self.builder().status()?;
        let array = self.demanded(self.scope.context.folder.fold(value, Reach::Inputs)?, what)?;
        let dim = array.elements.iter().exactly_one().ok().and_then(Element::dim);
        dim.ok_or_else(|| invalid!("{what} must be one integer, got {}", value.ty()))
    }

    fn demanded(&self, array: Option<Rc<Array>>, what: &str) -> Result<Rc<Array>> {
        let array = array.ok_or_else(|| {
            Error::Unsupported(format!(
                "{what} is needed to compile, but it is not exact arithmetic on shapes and on \
                 tensors of at most {} elements",
                Reach::Inputs.limit()
            ))
        })?;
        for dim in &array.assumptions {
            let reason = format!("{what} is worked out for sizes where {dim} is not negative");
            self.builder().require(dim, &dim.greatest(0), format!("{}: {reason}", self.place()))?;
        }
        Ok(array)
    }

    /// A list of integers that may depend on open dims, such as the lengths of a split.
    pub fn many_dims(&self, position: usize) -> Result<Vec<Dim>> {
        let (array, name) = (self.folded(position)?, &self.proto.input[position]);
        let is_list = array.dtype.is_integer() && array.shape.len() <= 1;
        let dims: Option<_> = array.elements.iter().map(Element::dim).collect();
        let (dtype, shape) = (array.dtype, &array.shape);
        let mistyped = || invalid!("`{name}` must be a list of integers, got {dtype}{shape:?}");
        dims.filter(|_| is_list).ok_or_else(mistyped)
    }

    /// Like [`Self::many_dims`], with an integer or two for each axis: a shape, bounds or pads.
    pub fn dims(&self, position: usize) -> Result<Vec<Dim>> {
        let dims = self.many_dims(position)?;
        if dims.len() > MAX_LIST {
            let (name, count) = (&self.proto.input[position], dims.len());
            let limit = format!("past the limit of rank {MAX_RANK}");
            return Err(Error::Limit(format!("`{name}` has {count} entries, {limit}")));
        }
        Ok(dims)
    }

    pub fn optional_dims(&self, position: usize) -> Result<Option<Vec<Dim>>> {
        self.has_input(position).then(|| self.dims(position)).transpose()
    }

    /// Integers that cannot depend on open dims, such as axes or steps.
    pub fn list(&self, position: usize) -> Result<Vec<i64>> {
        self.dims(position)?;
        Ok(self.numbers(position)?.into_iter().map(Scalar::as_i64).collect())
    }

    pub fn optional_list(&self, position: usize) -> Result<Option<Vec<i64>>> {
        self.has_input(position).then(|| self.list(position)).transpose()
    }

    /// The elements of an input, which cannot depend on open dims.
    pub fn numbers(&self, position: usize) -> Result<Vec<Scalar>> {
        let fixed: Option<_> = self.folded(position)?.elements.iter().map(Element::fixed).collect();
        let name = &self.proto.input[position];
        fixed.ok_or_else(|| Error::Unsupported(format!("`{name}` cannot depend on open dims")))
    }

    /// Like [`Self::numbers`], for an input with one element.
    pub fn number(&self, position: usize) -> Result<Scalar> {
        let (numbers, name) = (self.numbers(position)?, &self.proto.input[position]);
        ensure!(numbers.len() == 1, "`{name}` must be one number, got {}", numbers.len());
        Ok(numbers[0])
    }

    /// The attribute `axis`, for an operand of this rank.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        resolve_axis(self.int("axis")?.unwrap_or(default), rank)
    }

    pub fn int(&self, name: &'static str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeType::Int)?.map(|attribute| attribute.i))
    }

    pub fn required_int(&self, name: &'static str) -> Result<i64> {
        self.int(name)?.ok_or_else(|| invalid!("the attribute `{name}` is missing"))
    }

    pub fn flag(&self, name: &'static str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |number| number != 0))
    }

    pub fn ints(&self, name: &'static str) -> Result<Option<Vec<i64>>> {
        Ok(self.attribute(name, AttributeType::Ints)?.map(|attribute| attribute.ints.clone()))
    }

    pub fn required_ints(&self, name: &'static str) -> Result<Vec<i64>> {
        self.ints(name)?.ok_or_else(|| invalid!("the attribute `{name}` is missing"))
    }

    pub fn tensor(&self, name: &'static str) -> Result<Option<Tensor>> {
        let tensor = self.attribute(name, AttributeType::Tensor)?.and_then(|it| it.t.as_ref());
        tensor.map(|tensor| self.scope.context.tensors.read(tensor)).transpose()
    }

    /// Adds the nodes of the subgraph in this attribute, and gives its outputs.
    pub fn branch(&self, name: &'static str) -> Result<Vec<Tracer<'b>>> {
        let attribute = self.attribute(name, AttributeType::Graph)?;
        let attribute = attribute.ok_or_else(|| invalid!("the attribute `{name}` is missing"))?;
        self.scope.branch(self.proto, &attribute.graph()?).map_err(|error| error.context(name))
    }

    /// Those of these attributes that the node sets, for a composite op that has the same ones.
    pub fn settings(&self, kinds: &[(&'static str, Kind)]) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        for &(name, kind) in kinds {
            let is_set = self.proto.attribute.iter().any(|attribute| attribute.name == name);
            let value = match kind {
                Kind::Flag => self.flag(name, false)?.into(),
                Kind::Int => self.int(name)?.into(),
                Kind::Ints => self.ints(name)?.into(),
                Kind::Float => self.float(name, 0.0)?.into(),
                Kind::Text => self.text(name, "")?.into(),
            };
            settings.extend(is_set.then_some((name, value)));
        }
        Ok(settings)
    }

    pub fn float(&self, name: &'static str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    pub fn optional_float(&self, name: &'static str) -> Result<Option<f64>> {
        Ok(self.attribute(name, AttributeType::Float)?.map(|found| found.f.into()))
    }

    pub fn text(&self, name: &'static str, default: &str) -> Result<String> {
        let attribute = self.attribute(name, AttributeType::String)?;
        Ok(attribute.map_or(default.into(), |found| String::from_utf8_lossy(&found.s).into()))
    }

    pub fn texts(&self, name: &'static str) -> Result<Option<Vec<String>>> {
        let texts = self.attribute(name, AttributeType::Strings)?.map(|found| found.strings.iter());
        Ok(texts.map(|texts| texts.map(|text| String::from_utf8_lossy(text).into()).collect()))
    }

    /// Accepts an attribute that changes nothing here.
    pub fn ignore(&self, name: &'static str) {
        self.attributes_read.borrow_mut().push(name);
    }

    /// Applies a composite op to the node's first `count` inputs.
    pub fn composite(
        &self,
        name: &str,
        count: usize,
        attributes: &[(&str, Attribute)],
    ) -> Result<Vec<Tracer<'b>>> {
        let operands = (0..count).map(|position| self.optional_input(position));
        self.builder().composite(name, &operands.collect::<Result<Vec<_>>>()?, attributes)
    }

    fn input_name(&self, position: usize) -> Option<&'a str> {
        self.inputs_read.set(self.inputs_read.get().max(position + 1));
        self.proto.input.get(position).map(String::as_str).filter(|name| !name.is_empty())
    }

    fn attribute(
        &self,
        name: &'static str,
        wanted: AttributeType,
    ) -> Result<Option<&'a AttributeProto>> {
        self.attributes_read.borrow_mut().push(name);
        let found = self.proto.attribute.iter().find(|attribute| attribute.name == name);
        let given = found.map_or(wanted, AttributeProto::r#type);
        ensure!(given == wanted, "the attribute `{name}` must be {wanted:?}, got {given:?}");
        Ok(found)
    }
}

fn required<T>(input: Option<T>, position: usize) -> Result<T> {
    input.ok_or_else(|| invalid!("the input at position {position} is missing"))
}
