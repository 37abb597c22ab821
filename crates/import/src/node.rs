//! What the reader of an op sees of its node: its inputs, and those of their values that are known,
//! or must be, before the run.

use std::fmt::Display;
use std::rc::Rc;

use gradfuse_ir::limits::MAX_RANK;
use gradfuse_ir::{Attribute, Builder, DType, Dim, Error, Result, Scalar, Tracer, ensure, invalid};
use itertools::Itertools;

use crate::Context;
use crate::decisions::Asker;
use crate::fold::{Array, Element, Reach};
use crate::lengths::Lengths;

/// The longest list of integers that an op takes: a pad before and after each axis.
const MAX_LIST: usize = 2 * MAX_RANK;

pub trait SourceNode<'b> {
    fn context(&self) -> &Context<'_, 'b>;

    /// Names this node in messages.
    fn place(&self) -> &dyn Display;

    /// What messages call an input, unless it is left out.
    fn input_name(&self, position: usize) -> Option<&str>;

    fn optional_input(&self, position: usize) -> Result<Option<Tracer<'b>>>;

    /// The elements of a small input, or `None` if only a run can tell them.
    fn fold(&self, position: usize, reach: Reach) -> Result<Option<Rc<Array>>> {
        self.context().folder.fold(self.input(position)?, reach)
    }

    fn builder(&self) -> &'b Builder {
        self.context().builder
    }

    fn lengths<'a>(&'a self) -> &'a Lengths
    where
        'b: 'a,
    {
        &self.context().folder.lengths
    }

    fn asker<'a>(&'a self) -> Asker<'a>
    where
        'b: 'a,
    {
        self.context().asker(self.place())
    }

    fn has_input(&self, position: usize) -> bool {
        self.input_name(position).is_some()
    }

    fn required_name(&self, position: usize) -> Result<&str> {
        self.input_name(position).ok_or_else(|| missing(position))
    }

    fn input(&self, position: usize) -> Result<Tracer<'b>> {
        self.optional_input(position)?.ok_or_else(|| missing(position))
    }

    /// Applies a composite op to the node's first `count` inputs.
    fn composite(
        &self,
        name: &str,
        count: usize,
        attributes: &[(&str, Attribute)],
    ) -> Result<Vec<Tracer<'b>>> {
        let operands = (0..count).map(|position| self.optional_input(position));
        self.builder().composite(name, &operands.collect::<Result<Vec<_>>>()?, attributes)
    }

    /// The elements of an input if they are few, and depend on no input's values.
    fn known(&self, position: usize) -> Result<Option<Rc<Array>>> {
        let array = self.fold(position, Reach::Weights);
        Ok(array?.filter(|array| array.assumptions.is_empty()))
    }

    /// Whether every element of `condition` is known to be true.
    fn always_holds(&self, condition: Tracer) -> Result<bool> {
        self.builder().status()?;
        let is_true = |element: &Element| element.fixed().is_some_and(Scalar::is_true);
        let array = self.context().folder.fold(condition, Reach::Literals)?;
        Ok(array.is_some_and(|it| it.assumptions.is_empty() && it.elements.iter().all(is_true)))
    }

    /// The one bool in `value`, if lengths tell it.
    fn condition(&self, value: Tracer<'b>) -> Result<Option<Dim>> {
        self.builder().status()?;
        let what = "the condition";
        let array = settled(self, value, |reach| self.context().folder.fold(value, reach), what)?;
        array.map(|array| only_dim(&array, value, what)).transpose()
    }

    fn is_computed(&self, dim: &Dim) -> bool {
        self.context().decisions.is_computed(dim)
    }

    /// The one integer in `value`, as a computed dim if need be.
    fn folded_dim(&self, value: Tracer<'b>, what: &str) -> Result<Dim> {
        self.builder().status()?;
        let array = settled(self, value, |reach| self.context().folder.fold(value, reach), what)?;
        only_dim(&*array.map_or_else(|| computed(self, value, what), Ok)?, value, what)
    }

    /// A length that a run requires to equal `given`, and that later lengths can be made of.
    fn plain_length(&self, given: &Dim) -> Result<Dim> {
        let plain = self.context().plain_length(given)?;
        self.builder().require(given, &plain, format!("{}: a length is negative", self.place()))?;
        Ok(plain)
    }

    /// An input that is one length.
    fn length(&self, position: usize) -> Result<Dim> {
        let given = self.input(position)?.cast(DType::I64);
        self.plain_length(&self.folded_dim(given, &format!("`{}`", self.required_name(position)?))?)
    }

    /// An input that is a shape.
    fn lengths_at(&self, position: usize) -> Result<Vec<Dim>> {
        self.dims(position)?.iter().map(|length| self.plain_length(length)).collect()
    }

    /// Whether data decides `dim`, and may make it negative.
    fn is_signed(&self, dim: &Dim) -> bool {
        self.context().folder.signed.are_in(dim) && !self.lengths().is_nonnegative(dim)
    }

    /// A list of integers that may depend on open or computed dims, such as the lengths of a split.
    fn many_dims(&self, position: usize) -> Result<Vec<Dim>> {
        let name = self.required_name(position)?;
        let array = match guarded(self, || self.fold(position, Reach::Dims))? {
            Some(array) => array,
            None => {
                let (value, what) = (self.input(position)?, format!("`{name}`"));
                let array = settled(self, value, |reach| self.fold(position, reach), &what)?;
                array.map_or_else(|| computed(self, value, &what), Ok)?
            }
        };
        let is_list = array.dtype.is_integer() && array.shape.len() <= 1;
        let dims: Option<_> = array.elements.iter().map(Element::dim).collect();
        let (dtype, shape) = (array.dtype, &array.shape);
        let mistyped = || invalid!("`{name}` must be a list of integers, got {dtype}{shape:?}");
        dims.filter(|_| is_list).ok_or_else(mistyped)
    }

    /// Like [`Self::many_dims`], with an integer or two for each axis: a shape, bounds or pads.
    fn dims(&self, position: usize) -> Result<Vec<Dim>> {
        let dims = self.many_dims(position)?;
        check_count(self, position, dims.len()).map(|()| dims)
    }

    fn optional_dims(&self, position: usize) -> Result<Option<Vec<Dim>>> {
        self.has_input(position).then(|| self.dims(position)).transpose()
    }

    /// Like [`Self::numbers`], for axes or steps.
    fn list(&self, position: usize) -> Result<Vec<i64>> {
        let (array, name) = (folded(self, position)?, self.required_name(position)?);
        let (dtype, shape) = (array.dtype, &array.shape);
        let is_list = dtype.is_integer() && shape.len() <= 1;
        ensure!(is_list, "`{name}` must be a list of integers, got {dtype}{shape:?}");
        check_count(self, position, array.elements.len())?;
        Ok(self.numbers(position)?.into_iter().map(Scalar::as_i64).collect())
    }

    fn optional_list(&self, position: usize) -> Result<Option<Vec<i64>>> {
        self.has_input(position).then(|| self.list(position)).transpose()
    }

    /// The elements of an input as plain numbers. If they depend on open dims, each size takes a
    /// variant.
    fn numbers(&self, position: usize) -> Result<Vec<Scalar>> {
        let fixed = |array: Rc<Array>| array.elements.iter().map(Element::fixed).collect();
        if let Some(numbers) = fixed(folded(self, position)?) {
            return Ok(numbers);
        }
        let what = format!("`{}`", self.required_name(position)?);
        Ok(fixed(evaluated(self, self.input(position)?, &what)?).expect("it has no open dims"))
    }

    /// Like [`Self::numbers`], for an input with one element.
    fn number(&self, position: usize) -> Result<Scalar> {
        let (numbers, name) = (self.numbers(position)?, self.required_name(position)?);
        ensure!(numbers.len() == 1, "`{name}` must be one number, got {}", numbers.len());
        Ok(numbers[0])
    }
}

/// The elements of an input that must be known before the run. The inputs of the model that it
/// depends on become constants.
fn folded<'b>(node: &(impl SourceNode<'b> + ?Sized), position: usize) -> Result<Rc<Array>> {
    let name = node.required_name(position)?;
    let array = guarded(node, || node.fold(position, Reach::Inputs))?;
    array.map_or_else(|| evaluated(node, node.input(position)?, &format!("`{name}`")), Ok)
}

/// The elements of `value`, unless it is better to leave them to each run.
fn settled<'b>(
    node: &(impl SourceNode<'b> + ?Sized),
    value: Tracer<'b>,
    fold: impl Fn(Reach) -> Result<Option<Rc<Array>>>,
    what: &str,
) -> Result<Option<Rc<Array>>> {
    let Context { folder, specialises, leaves_to_run, .. } = node.context();
    let mut array = guarded(node, || fold(if *specialises { Reach::Inputs } else { Reach::Dims }))?;
    if array.is_none() && *specialises {
        array = folder.evaluate(value, &|dim| node.asker().value(dim, None, what))?;
    }
    leaves_to_run.set(leaves_to_run.get() || array.is_none());
    Ok(array)
}

fn computed<'b>(
    node: &(impl SourceNode<'b> + ?Sized),
    value: Tracer<'b>,
    what: &str,
) -> Result<Rc<Array>> {
    let array = guarded(node, || node.context().folder.compute(value))?;
    array.ok_or_else(|| {
        Error::Unsupported(format!("{what} must be a fixed number of integers, got {}", value.ty()))
    })
}

/// Folds again and again, until the guard has all that the result assumes.
fn guarded<'b>(
    node: &(impl SourceNode<'b> + ?Sized),
    fold: impl Fn() -> Result<Option<Rc<Array>>>,
) -> Result<Option<Rc<Array>>> {
    let asker = node.asker();
    'folding: while let Some(array) = fold()? {
        for dim in &array.assumptions {
            if !asker.is_nonnegative(dim, true)? {
                node.context().folder.refute(dim);
                continue 'folding;
            }
        }
        return Ok(Some(array));
    }
    Ok(None)
}

/// The elements for one run's sizes, of a value that no expression over open dims gives.
fn evaluated<'b>(
    node: &(impl SourceNode<'b> + ?Sized),
    value: Tracer<'b>,
    what: &str,
) -> Result<Rc<Array>> {
    let length = |dim: &Dim| node.asker().value(dim, None, what);
    node.context().folder.evaluate(value, &length)?.ok_or_else(|| {
        Error::Unsupported(format!(
            "{what} is needed to compile, but it is not arithmetic on shapes and on tensors \
                 of at most {} elements",
            Reach::Inputs.limit()
        ))
    })
}

fn check_count<'b>(
    node: &(impl SourceNode<'b> + ?Sized),
    position: usize,
    count: usize,
) -> Result<()> {
    if count > MAX_LIST {
        let name = node.required_name(position)?;
        let limit = format!("past the limit of rank {MAX_RANK}");
        return Err(Error::Limit(format!("`{name}` has {count} entries, {limit}")));
    }
    Ok(())
}

fn missing(position: usize) -> Error {
    invalid!("the input at position {position} is missing")
}

fn only_dim(array: &Array, value: Tracer, what: &str) -> Result<Dim> {
    let dim = array.elements.iter().exactly_one().ok().and_then(Element::dim);
    dim.ok_or_else(|| invalid!("{what} must be one integer, got {}", value.ty()))
}
