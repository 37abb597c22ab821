//! The inputs of a node whose values are known, or must be, before the run.

use std::rc::Rc;

use gradfuse_ir::limits::MAX_RANK;
use gradfuse_ir::{DType, Dim, Error, Result, Scalar, Tracer, ensure, invalid};
use itertools::Itertools;

use super::{Node, required};
use crate::fold::{Array, Element, Reach};
use crate::scope::Context;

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

    /// The elements of an input that must be known before the run. The inputs of the model that it
    /// depends on become constants.
    fn folded(&self, position: usize) -> Result<Rc<Array>> {
        let name = required(self.input_name(position), position)?;
        let array = self.guarded(|| self.scope.fold(name, Reach::Inputs))?;
        array.map_or_else(|| self.evaluated(self.input(position)?, &format!("`{name}`")), Ok)
    }

    /// The elements of `value`, unless it is better to leave them to each run.
    fn settled(
        &self,
        value: Tracer<'b>,
        fold: impl Fn(Reach) -> Result<Option<Rc<Array>>>,
        what: &str,
    ) -> Result<Option<Rc<Array>>> {
        let Context { folder, specialises, leaves_to_run, .. } = self.scope.context;
        let mut array =
            self.guarded(|| fold(if *specialises { Reach::Inputs } else { Reach::Dims }))?;
        if array.is_none() && *specialises {
            array = folder.evaluate(value, &|dim| self.asker().value(dim, None, what))?;
        }
        leaves_to_run.set(leaves_to_run.get() || array.is_none());
        Ok(array)
    }

    /// The one bool in `value`, if lengths tell it.
    pub fn condition(&self, value: Tracer<'b>) -> Result<Option<Dim>> {
        self.builder().status()?;
        let what = "the condition";
        let array =
            self.settled(value, |reach| self.scope.context.folder.fold(value, reach), what)?;
        array.map(|array| only_dim(&array, value, what)).transpose()
    }

    pub fn is_computed(&self, dim: &Dim) -> bool {
        self.scope.context.decisions.is_computed(dim)
    }

    /// The one integer in `value`, as a computed dim if need be.
    pub fn folded_dim(&self, value: Tracer<'b>, what: &str) -> Result<Dim> {
        self.builder().status()?;
        let array =
            self.settled(value, |reach| self.scope.context.folder.fold(value, reach), what)?;
        only_dim(&*array.map_or_else(|| self.computed(value, what), Ok)?, value, what)
    }

    fn computed(&self, value: Tracer<'b>, what: &str) -> Result<Rc<Array>> {
        let array = self.guarded(|| self.scope.context.folder.compute(value))?;
        array.ok_or_else(|| {
            Error::Unsupported(format!(
                "{what} must be a fixed number of integers, got {}",
                value.ty()
            ))
        })
    }

    /// A length that a run requires to equal `given`, and that later lengths can be made of.
    pub fn plain_length(&self, given: &Dim) -> Result<Dim> {
        let plain = self.scope.context.plain_length(given)?;
        self.builder().require(given, &plain, format!("{}: a length is negative", self.place()))?;
        Ok(plain)
    }

    /// An input that is one length.
    pub fn length(&self, position: usize) -> Result<Dim> {
        let given = self.input(position)?.cast(DType::I64);
        self.plain_length(&self.folded_dim(given, &format!("`{}`", self.proto.input[position]))?)
    }

    /// An input that is a shape.
    pub fn lengths_at(&self, position: usize) -> Result<Vec<Dim>> {
        self.dims(position)?.iter().map(|length| self.plain_length(length)).collect()
    }

    /// Whether data decides `dim`, and may make it negative.
    pub fn is_signed(&self, dim: &Dim) -> bool {
        self.scope.context.folder.signed.are_in(dim) && !self.lengths().is_nonnegative(dim)
    }

    /// Folds again and again, until the guard has all that the result assumes.
    fn guarded(&self, fold: impl Fn() -> Result<Option<Rc<Array>>>) -> Result<Option<Rc<Array>>> {
        let asker = self.asker();
        'folding: while let Some(array) = fold()? {
            for dim in &array.assumptions {
                if !asker.is_nonnegative(dim, true)? {
                    self.scope.context.folder.refute(dim);
                    continue 'folding;
                }
            }
            return Ok(Some(array));
        }
        Ok(None)
    }

    /// The elements for one run's sizes, of a value that no expression over open dims gives.
    fn evaluated(&self, value: Tracer<'b>, what: &str) -> Result<Rc<Array>> {
        let length = |dim: &Dim| self.asker().value(dim, None, what);
        self.scope.context.folder.evaluate(value, &length)?.ok_or_else(|| {
            Error::Unsupported(format!(
                "{what} is needed to compile, but it is not arithmetic on shapes and on tensors \
                 of at most {} elements",
                Reach::Inputs.limit()
            ))
        })
    }

    /// A list of integers that may depend on open or computed dims, such as the lengths of a split.
    pub fn many_dims(&self, position: usize) -> Result<Vec<Dim>> {
        let name = required(self.input_name(position), position)?;
        let array = match self.guarded(|| self.scope.fold(name, Reach::Dims))? {
            Some(array) => array,
            None => {
                let (value, what) = (self.input(position)?, format!("`{name}`"));
                let array = self.settled(value, |reach| self.scope.fold(name, reach), &what)?;
                array.map_or_else(|| self.computed(value, &what), Ok)?
            }
        };
        let is_list = array.dtype.is_integer() && array.shape.len() <= 1;
        let dims: Option<_> = array.elements.iter().map(Element::dim).collect();
        let (dtype, shape) = (array.dtype, &array.shape);
        let mistyped = || invalid!("`{name}` must be a list of integers, got {dtype}{shape:?}");
        dims.filter(|_| is_list).ok_or_else(mistyped)
    }

    /// Like [`Self::many_dims`], with an integer or two for each axis: a shape, bounds or pads.
    pub fn dims(&self, position: usize) -> Result<Vec<Dim>> {
        let dims = self.many_dims(position)?;
        self.check_count(position, dims.len()).map(|()| dims)
    }

    fn check_count(&self, position: usize, count: usize) -> Result<()> {
        if count > MAX_LIST {
            let name = &self.proto.input[position];
            let limit = format!("past the limit of rank {MAX_RANK}");
            return Err(Error::Limit(format!("`{name}` has {count} entries, {limit}")));
        }
        Ok(())
    }

    pub fn optional_dims(&self, position: usize) -> Result<Option<Vec<Dim>>> {
        self.has_input(position).then(|| self.dims(position)).transpose()
    }

    /// Like [`Self::numbers`], for axes or steps.
    pub fn list(&self, position: usize) -> Result<Vec<i64>> {
        let (array, name) = (self.folded(position)?, &self.proto.input[position]);
        let (dtype, shape) = (array.dtype, &array.shape);
        let is_list = dtype.is_integer() && shape.len() <= 1;
        ensure!(is_list, "`{name}` must be a list of integers, got {dtype}{shape:?}");
        self.check_count(position, array.elements.len())?;
        Ok(self.numbers(position)?.into_iter().map(Scalar::as_i64).collect())
    }

    pub fn optional_list(&self, position: usize) -> Result<Option<Vec<i64>>> {
        self.has_input(position).then(|| self.list(position)).transpose()
    }

    /// The elements of an input as plain numbers. If they depend on open dims, each size takes a
    /// variant.
    pub fn numbers(&self, position: usize) -> Result<Vec<Scalar>> {
        let fixed = |array: Rc<Array>| array.elements.iter().map(Element::fixed).collect();
        if let Some(numbers) = fixed(self.folded(position)?) {
            return Ok(numbers);
        }
        let what = format!("`{}`", self.proto.input[position]);
        Ok(fixed(self.evaluated(self.input(position)?, &what)?).expect("it has no open dims"))
    }

    /// Like [`Self::numbers`], for an input with one element.
    pub fn number(&self, position: usize) -> Result<Scalar> {
        let (numbers, name) = (self.numbers(position)?, &self.proto.input[position]);
        ensure!(numbers.len() == 1, "`{name}` must be one number, got {}", numbers.len());
        Ok(numbers[0])
    }
}

fn only_dim(array: &Array, value: Tracer, what: &str) -> Result<Dim> {
    let dim = array.elements.iter().exactly_one().ok().and_then(Element::dim);
    dim.ok_or_else(|| invalid!("{what} must be one integer, got {}", value.ty()))
}
