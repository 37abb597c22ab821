//! Works out small values before the run, in terms of the open dims.
//!
//! This reads primitives, not a file's ops. So every op that is made of them can take part in a
//! model's shape arithmetic, and none needs a second rule for that.

mod array;
mod computed;
mod element;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use gradfuse_ir::{
    DType, Dim, Given, Op, Readable, Result, Tensor, Tensors, Tracer, Type, Value, ensure, invalid,
};
use itertools::Itertools;

pub use array::Array;
use computed::SignedDims;
pub use element::Element;

use crate::lengths::Lengths;

/// What a value may depend on, beside literals and open dims.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reach {
    Literals,
    Weights,
    /// As before, but through larger tensors.
    Dims,
    /// The inputs that are reached become constants.
    Inputs,
    /// The integers that only a run can tell become computed dims.
    Data,
}

impl Reach {
    /// The most elements of any tensor on the way. Most nodes are tried with the shorter reaches.
    pub fn limit(self) -> usize {
        if matches!(self, Self::Dims | Self::Inputs) { 4096 } else { 64 }
    }
}

pub struct Folder<'m> {
    pub lengths: Lengths,
    run: &'m Given<'m>,
    fixed_inputs: RefCell<Tensors>,
    /// Whether the value of an input was needed and not given.
    pub lacks_value: Cell<bool>,
    pub signed: SignedDims,
    memo: Memo,
    /// What is known only in terms of computed dims.
    computed: Memo,
}

#[derive(Clone, Default)]
struct Memo {
    known: RefCell<HashMap<Value, Rc<Array>>>,
    unknown: RefCell<HashSet<(Value, Reach)>>,
}

/// Gives the value of an open dim.
type Length<'l> = &'l dyn Fn(&Dim) -> Result<i64>;

/// One walk from a value back to what it is made of.
struct Walk<'w, 'm> {
    folder: &'w Folder<'m>,
    memo: &'w Memo,
    /// Without it, dims stay open.
    length: Option<Length<'w>>,
}

impl<'m> Folder<'m> {
    pub fn new(run: &'m Given<'m>) -> Self {
        let (lengths, fixed_inputs, lacks_value, signed, memo, computed) = Default::default();
        Self { lengths, run, fixed_inputs, lacks_value, signed, memo, computed }
    }

    pub fn into_fixed_inputs(self) -> Tensors {
        self.fixed_inputs.into_inner()
    }

    /// The elements of `root`, or `None` if no expression over open dims gives them.
    pub fn fold(&self, root: Tracer, reach: Reach) -> Result<Option<Rc<Array>>> {
        Walk { folder: self, memo: &self.memo, length: None }.fold(root, reach)
    }

    /// The elements of `root`, with a computed dim for each that only a run can tell. `None` unless
    /// they are a few integers.
    pub fn compute(&self, root: Tracer) -> Result<Option<Rc<Array>>> {
        Walk { folder: self, memo: &self.computed, length: None }.fold(root, Reach::Data)
    }

    /// Forgets afterwards what is found during `work`.
    pub fn apart<T>(&self, work: impl FnOnce() -> T) -> T {
        let (lengths, memos) = (self.lengths.clone(), [self.memo.clone(), self.computed.clone()]);
        let result = work();
        self.lengths.restore(lengths);
        for (own, earlier) in [&self.memo, &self.computed].into_iter().zip(memos) {
            own.known.swap(&earlier.known);
            own.unknown.swap(&earlier.unknown);
        }
        result
    }

    /// The elements of `root` as a run with these lengths would compute them, rounding and all.
    pub fn evaluate(&self, root: Tracer, length: Length) -> Result<Option<Rc<Array>>> {
        Walk { folder: self, memo: &Memo::default(), length: Some(length) }
            .fold(root, Reach::Inputs)
    }

    /// Forgets what rests on `dim` not being negative, and never assumes that again.
    pub fn refute(&self, dim: &Dim) {
        self.lengths.refuted.borrow_mut().insert(dim.clone());
        self.memo.known.borrow_mut().retain(|_, array| !array.assumptions.contains(dim));
    }

    fn fix_input<'b>(&self, name: &str, ty: &Type) -> Result<Folded<'b>> {
        let &given = self.run.get(name).ok_or_else(|| {
            self.lacks_value.set(true);
            invalid!(
                "the value of input `{name}` is needed to compile, and none was given; \
                 `grad` and `compile` take it as --const {name}=FILE.npy or --const {name}=NUMBER"
            )
        })?;
        if given.dtype_and_shape().1.iter().product::<usize>() > Reach::Inputs.limit() {
            return Ok(Folded::Unknown);
        }
        let tensor = fitting_value(name, ty, given)?;
        let array = Array::of(&tensor);
        self.fixed_inputs.borrow_mut().insert(name.into(), tensor);
        Ok(Folded::Done(array.into()))
    }
}

/// A copy of the value for an input of type `ty`, since a graph outlives a caller's arrays.
pub fn fitting_value(name: &str, ty: &Type, given: &dyn Readable) -> Result<Tensor> {
    let tensor = given.read()?;
    let fits = |(dim, &length): (&Dim, &usize)| {
        dim.as_constant().is_none_or(|fixed| fixed == length as i64)
    };
    let alike = (tensor.dtype(), tensor.shape().len()) == (ty.dtype, ty.rank())
        && ty.shape.iter().zip_eq(tensor.shape()).all(fits);
    ensure!(alike, "input `{name}`: expected {ty}, got {}", tensor.ty());
    Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes().to_vec())
}

impl Walk<'_, '_> {
    fn fold(&self, root: Tracer, reach: Reach) -> Result<Option<Rc<Array>>> {
        // Each value here waits for the one after it. A chain may be too long for recursion.
        let mut waiting = vec![root];
        while let Some(&value) = waiting.last() {
            if self.known(value).is_some() {
                waiting.pop();
                continue;
            }
            let step = if reach == Reach::Data {
                self.step_on_data(value)
            } else {
                self.step(value, reach)
            };
            match step? {
                Folded::Done(array) => {
                    drop(self.memo.known.borrow_mut().insert(value.value(), array))
                }
                Folded::Needs(operand) => waiting.push(operand),
                Folded::Unknown => {
                    self.memo
                        .unknown
                        .borrow_mut()
                        .extend(waiting.iter().map(|x| (x.value(), reach)));
                    return Ok(None);
                }
            }
        }
        Ok(self.known(root))
    }

    fn known(&self, value: Tracer) -> Option<Rc<Array>> {
        self.memo.known.borrow().get(&value.value()).cloned()
    }

    /// An element that is moved keeps its dim, and one that is worked out from data gets a new one.
    fn step_on_data<'b>(&self, value: Tracer<'b>) -> Result<Folded<'b>> {
        let is_few =
            |x: Tracer| small_shape(&x.ty(), Reach::Data).filter(|_| is_discrete(x.dtype()));
        let Some(shape) = is_few(value) else { return Ok(Folded::Unknown) };
        let exact = self.folder.fold(value, Reach::Dims)?.filter(|it| it.assumptions.is_empty());
        if let Some(array) = exact {
            return Ok(Folded::Done(array));
        }
        let op = value.op();
        let is_open = !matches!(op, Op::Input { .. } | Op::Composite(_))
            && value.operands().into_iter().all(|x| is_few(x).is_some());
        let found = match if is_open { self.step(value, Reach::Data)? } else { Folded::Unknown } {
            Folded::Needs(operand) => return Ok(Folded::Needs(operand)),
            Folded::Done(array) => Some(array),
            Folded::Unknown => None,
        };
        let moves = !(op.is_elementwise() || op.reducer().is_some());
        let element = |offset: usize| {
            let known =
                found.as_ref().map(|array| array.elements[offset].clone()).filter(|element| {
                    let is_exact = found.as_ref().is_some_and(|it| it.assumptions.is_empty());
                    let is_plain =
                        is_exact && element.dim().is_some_and(|it| !self.folder.signed.are_in(&it));
                    moves || is_plain || element.fixed().is_some()
                });
            known.map_or_else(|| self.folder.signed.bind(value, offset).map(Element::of_dim), Ok)
        };
        let elements = (0..shape.iter().product()).map(element).try_collect()?;
        Ok(Folded::Done(Array::new(value.dtype(), shape, elements).into()))
    }

    fn step<'b>(&self, value: Tracer<'b>, reach: Reach) -> Result<Folded<'b>> {
        let (ty, mut op) = (value.ty(), value.op());
        if let (Op::Dim(dim, dtype), Some(length)) = (&op, self.length) {
            op = Op::Dim(length(dim)?.into(), *dtype);
        }
        if let (Op::Input { name, .. }, Reach::Inputs) = (&op, reach)
            && value.is_input()
        {
            return self.folder.fix_input(name, &ty);
        }
        let is_out_of_reach = match op {
            Op::Input { .. } | Op::Control(_) => true,
            Op::Constant { name: Some(_), .. } => reach < Reach::Weights,
            _ => self.memo.unknown.borrow().contains(&(value.value(), reach)),
        };
        let shape = small_shape(&ty, reach);
        // Open integers, such as a batch of lengths, get a fixed shape once their input is fixed.
        let may_shrink = reach == Reach::Inputs
            && is_discrete(ty.dtype)
            && ty.elements().as_constant().is_none();
        if is_out_of_reach || !(shape.is_some() || may_shrink) {
            return Ok(Folded::Unknown);
        }
        let mut operands = Vec::new();
        for operand in value.operands() {
            let Some(array) = self.known(operand) else { return Ok(Folded::Needs(operand)) };
            operands.push(array);
        }
        let Some(shape) = shape else { return Ok(Folded::Unknown) };
        // The definition of `mod` mends a sign with selects, which would not give a plain dim.
        let is_open = |x: &Rc<Array>| x.elements.iter().any(|each| each.fixed().is_none());
        if let Op::Composite(composite) = &op
            && !(composite.name() == "mod" && operands.iter().any(is_open))
        {
            let expanded = composite.expand(value.builder(), &value.operands())?;
            let expanded = expanded[value.value().result];
            return Ok(self.known(expanded).map_or(Folded::Needs(expanded), Folded::Done));
        }
        let operands = operands.iter().map(|operand| &**operand).collect_vec();
        let array = Array::computed(&op, &operands, (ty.dtype, shape), &self.folder.lengths);
        Ok(array.map_or(Folded::Unknown, |array| Folded::Done(array.into())))
    }
}

enum Folded<'b> {
    Done(Rc<Array>),
    Needs(Tracer<'b>),
    Unknown,
}

/// A large tensor is left unread.
pub fn of_tensor(tensor: &Tensor, reach: Reach) -> Option<Rc<Array>> {
    (tensor.len() <= reach.limit()).then(|| Array::of(tensor).into())
}

/// Whether values of this dtype are worth folding even where no shape depends on them.
pub fn is_discrete(dtype: DType) -> bool {
    !dtype.is_float()
}

fn small_shape(ty: &Type, reach: Reach) -> Option<Vec<usize>> {
    let length = |dim: &Dim| usize::try_from(dim.as_constant()?).ok();
    let shape: Vec<_> = ty.shape.iter().map(length).collect::<Option<_>>()?;
    (shape.iter().product::<usize>() <= reach.limit()).then_some(shape)
}
