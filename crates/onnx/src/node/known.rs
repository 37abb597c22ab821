//! The inputs of a node whose values are known, or must be, before the run.

use std::rc::Rc;

use gradfuse_ir::limits::MAX_RANK;
use gradfuse_ir::{Dim, Error, Result, Scalar, Tracer, ensure, invalid};
use itertools::Itertools;

use super::{Node, required};
use crate::fold::{Array, Element, Reach};

/// The longest list of integers that an op takes: a pad before and after each axis.
const MAX_LIST: usize = 2 * MAX_RANK;

impl<'b> Node<'_, 'b> {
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
}
