//! NumPy's everyday functions on arrays.

use itertools::{Itertools, chain};

use super::softmax::logaddexp;
use super::{Call, Definition};
use crate::{DType, Dim, Result, ScanOperands, Tracer, ensure, infer, invalid};

/// Each part is a result of its own.
const MAX_PARTS: i64 = 4096;

macro_rules! running {
    ($name:literal, $operand:ident, $first:expr, $combine:expr) => {
        Definition {
            name: $name,
            operands: &["x"],
            attributes: &["axis", "exclusive", "reverse"],
            define: |call| running(call, call.$operand("x")?, $first, $combine),
        }
    };
}

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition { name: "unsqueeze", operands: &["x"], attributes: &["axes"], define: unsqueeze },
    Definition { name: "squeeze", operands: &["x"], attributes: &["axes"], define: squeeze },
    Definition {
        name: "split",
        operands: &["x"],
        attributes: &["parts", "axis", "lengths"],
        define: split,
    },
    running!("cumsum", operand, 0.0, |total, term| total + term),
    running!("cumprod", operand, 1.0, |total, factor| total * factor),
    running!("logcumsumexp", floats, f64::NEG_INFINITY, logaddexp),
    Definition { name: "clip", operands: &["x", "low?", "high?"], attributes: &[], define: clip },
];

fn unsqueeze<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = call.operand("x")?;
    let added = call.get::<Vec<i64>>("axes")?.ok_or_else(|| invalid!("`axes` is missing"))?.len();
    Ok(vec![x.unsqueeze(&call.axes("axes", x.rank() + added)?.unwrap_or_default())])
}

/// It needs `axes`, since an open dim may or may not be 1.
fn squeeze<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = call.operand("x")?;
    let axes = call.axes("axes", x.rank())?.ok_or_else(|| invalid!("`axes` is missing"))?;
    for &axis in &axes {
        x.builder().require(
            &x.shape()[axis],
            &1.into(),
            format!("axis {axis} must have length 1"),
        )?;
    }
    Ok(vec![x.squeeze(&axes)])
}

fn split<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = call.operand("x")?;
    let axis = call.axis("axis", 0, x.rank())?;
    let whole = &x.shape()[axis];
    let lengths = match (call.get::<i64>("parts")?, call.get::<Vec<Dim>>("lengths")?) {
        (Some(parts), None) => {
            ensure!(
                (1..=MAX_PARTS).contains(&parts),
                "`parts` must be from 1 to {MAX_PARTS}, got {parts}"
            );
            vec![whole.floor_div(parts); parts as usize]
        }
        (None, Some(lengths)) if !lengths.is_empty() => lengths,
        _ => return Err(invalid!("expected either a count of equal `parts`, or their `lengths`")),
    };
    x.split(axis, &lengths)
}

/// Its state is all that lies after the axis, which is consecutive in memory.
fn running<'b>(
    call: &Call<'_, 'b>,
    x: Tracer<'b>,
    first: f64,
    combine: for<'s> fn(Tracer<'s>, Tracer<'s>) -> Tracer<'s>,
) -> Result<Vec<Tracer<'b>>> {
    infer::numeric(&x.ty())?;
    let (builder, shape, axis) = (x.builder(), x.shape(), call.axis("axis", -1, x.rank())?);
    let (batch, steps, terms) =
        (&shape[..axis], shape[axis].clone(), x.cast(x.dtype().arithmetic()));
    // In f32 the error would grow with the length.
    let total = if x.dtype().is_float() { DType::F64 } else { terms.dtype() };
    let operands = ScanOperands {
        counts: builder.dim(&steps, DType::I64).broadcast(batch),
        carries: &[builder
            .scalar(first, total)
            .broadcast(&chain(batch, &shape[axis + 1..]).cloned().collect_vec())],
        sequences: &[terms],
        captured: &[],
        reverse: call.flag("reverse")?,
        steps,
    };
    let is_exclusive = call.flag("exclusive")?;
    let sums = builder.scan(operands, |_, step| {
        let sum = combine(step[0], step[1].cast(total));
        Ok(vec![sum, if is_exclusive { step[0] } else { sum }.cast(step[1].dtype())])
    })?;
    Ok(vec![sums[1].cast(x.dtype())])
}

/// Selects, so that an element at a bound keeps its whole gradient. A NaN among them all is kept.
fn clip<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = call.operand("x")?;
    infer::numeric(&x.ty())?;
    let raised = call.optional("low").map_or(x, |low| x.unless(x.lt(low) | low.ne(low), low));
    Ok(vec![
        call.optional("high")
            .map_or(raised, |high| raised.unless(raised.gt(high) | high.ne(high), high)),
    ])
}
