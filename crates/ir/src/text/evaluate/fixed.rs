//! Numbers, dims and inline tensors: what is computed while the text is read.

use crate::composite::FromAttribute;
use crate::limits::{MAX_DIM_SIZE, MAX_NESTING};
use crate::{
    Attribute, BinaryOp, DType, Dim, Error, Result, Scalar, Tensor, Type, ensure, invalid,
};

/// Two integers or dims give a dim, and other numbers a float. `None` if the op needs tensors.
pub(super) fn arithmetic(op: BinaryOp, a: &Attribute, b: &Attribute) -> Option<Result<Attribute>> {
    if let (Attribute::Int(a), Attribute::Int(b)) = (a, b) {
        return Some(dim_arithmetic(op, a, b).map(Attribute::Int));
    }
    let (a, b) = (f64::from_attribute(a)?, f64::from_attribute(b)?);
    let result = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::Max | BinaryOp::Min if a.is_nan() || b.is_nan() => f64::NAN,
        BinaryOp::Max => a.max(b),
        BinaryOp::Min => a.min(b),
        BinaryOp::Pow | BinaryOp::Fmod => op.evaluate(a.into(), b.into(), DType::F64).as_f64(),
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor | BinaryOp::Shl | BinaryOp::Shr => {
            return None;
        }
    };
    Some(Ok(result.into()))
}

fn dim_arithmetic(op: BinaryOp, a: &Dim, b: &Dim) -> Result<Dim> {
    // Dims saturate, which would silently change a literal.
    let fits = |exact: fn(i64, i64) -> Option<i64>| {
        let constants = a.as_constant().zip(b.as_constant());
        let fits = constants.is_none_or(|(a, b)| exact(a, b).is_some());
        fits.then_some(()).ok_or_else(|| invalid!("{op} of {a} and {b} overflows"))
    };
    let result = match op {
        BinaryOp::Add => fits(i64::checked_add).map(|()| a + b)?,
        BinaryOp::Sub => fits(i64::checked_sub).map(|()| a - b)?,
        BinaryOp::Mul => {
            check_size(a.terms().len() * b.terms().len())?;
            fits(i64::checked_mul).map(|()| a * b)?
        }
        BinaryOp::Div => {
            ensure!(!b.is(0), "{a} is divided by 0");
            a.floor_div(b)
        }
        BinaryOp::Max => a.greatest(b),
        BinaryOp::Min => a.least(b),
        BinaryOp::Pow | BinaryOp::Fmod => {
            return Err(invalid!("{op}: expected a tensor or a float, got {a} and {b}"));
        }
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor | BinaryOp::Shl | BinaryOp::Shr => {
            return Err(invalid!("{op}: expected a tensor, got {a}"));
        }
    };
    check_dim(&result).map(|()| result)
}

/// Refuses a shape whose lengths, or whose count of elements, would be too large an expression.
pub(super) fn check_shape(shape: &[Dim]) -> Result<()> {
    shape.iter().try_for_each(check_dim)?;
    check_size(shape.iter().fold(1, |terms, dim| dim.terms().len().max(1).saturating_mul(terms)))
}

fn check_dim(dim: &Dim) -> Result<()> {
    let mut size = 0;
    dim.for_each_atom(|_| size += 1);
    check_size(size)?;
    if dim.terms().iter().flat_map(|term| &term.atoms).any(|atom| atom.depth() > MAX_NESTING) {
        return Err(Error::Limit(format!("a dim nests past the limit of {MAX_NESTING}")));
    }
    Ok(())
}

fn check_size(size: usize) -> Result<()> {
    if size > MAX_DIM_SIZE {
        return Err(Error::Limit(format!("a dim expands past the limit of {MAX_DIM_SIZE} parts")));
    }
    Ok(())
}

/// A literal as an element of `dtype`. Only floats may round.
pub(super) fn element(literal: &Attribute, dtype: DType) -> Result<Scalar> {
    let element = match (literal, dtype) {
        (Attribute::Bool(truth), DType::Bool) => Some((*truth).into()),
        (Attribute::Float(x), _) if dtype.is_float() => Some(*x),
        (Attribute::Int(dim), _) => {
            dim.as_constant().map(Scalar::Int).filter(|&n| dtype.is_float() || n.cast(dtype) == n)
        }
        _ => None,
    };
    element.ok_or_else(|| invalid!("expected a value of {dtype}, got {literal}"))
}

/// The values come in one flat list, or in lists nested as the axes are.
pub(super) fn tensor(ty: &Type, values: &Attribute) -> Result<Tensor> {
    let length = |dim: &Dim| dim.as_constant().and_then(|length| usize::try_from(length).ok());
    let shape: Option<Vec<_>> = ty.shape.iter().map(length).collect();
    let shape = shape.ok_or_else(|| invalid!("expected fixed lengths, got {ty}"))?;
    let flat = [shape.iter().product()];
    let is_flat = matches!(values, Attribute::List(items)
        if !matches!(items.first(), Some(Attribute::List(_))));
    let mut elements = Vec::new();
    flatten(values, if is_flat { &flat } else { &shape }, ty.dtype, &mut elements)?;
    Tensor::from_values(ty.dtype, &shape, elements)
}

fn flatten(values: &Attribute, shape: &[usize], dtype: DType, out: &mut Vec<Scalar>) -> Result<()> {
    match (values, shape) {
        (_, []) => element(values, dtype).map(|element| out.push(element)),
        (Attribute::List(items), [length, inner @ ..]) => {
            ensure!(items.len() == *length, "expected a list of {length}, got {}", items.len());
            items.iter().try_for_each(|item| flatten(item, inner, dtype, out))
        }
        (_, [length, ..]) => Err(invalid!("expected a list of {length}, got the lone {values}")),
    }
}
