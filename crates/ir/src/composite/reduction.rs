//! Reductions as users write them: over any axes, which are dropped unless `keep_dims` is set.

use itertools::Itertools;

use super::{Call, Definition, softmax};
use crate::{DType, ReduceOp, Result, ScanOperands, Tracer, infer};

macro_rules! reduction {
    ($name:literal, $operand:ident, $reduce:expr) => {
        Definition {
            name: $name,
            operands: &["x"],
            attributes: &["axes", "keep_dims"],
            define: |call| over_axes(call, call.$operand("x")?, $reduce),
        }
    };
}

pub(super) const DEFINITIONS: &[Definition] = &[
    reduction!("sum", operand, |x, axes| x.sum(axes)),
    reduction!("amax", operand, |x, axes| x.reduce(ReduceOp::Max, axes)),
    reduction!("amin", operand, |x, axes| x.reduce(ReduceOp::Min, axes)),
    reduction!("mean", operand, mean),
    reduction!("logsumexp", floats, softmax::logsumexp),
    Definition { name: "prod", operands: &["x"], attributes: &["axes", "keep_dims"], define: prod },
    Definition {
        name: "argmax",
        operands: &["x"],
        attributes: &["axis", "keep_dims", "last"],
        define: |call| position_of(call, ReduceOp::Max),
    },
    Definition {
        name: "argmin",
        operands: &["x"],
        attributes: &["axis", "keep_dims", "last"],
        define: |call| position_of(call, ReduceOp::Min),
    },
];

fn reduced_axes(call: &Call, x: Tracer) -> Result<Vec<usize>> {
    Ok(call.axes("axes", x.rank())?.unwrap_or_else(|| (0..x.rank()).collect()))
}

fn over_axes<'b>(
    call: &Call<'_, 'b>,
    x: Tracer<'b>,
    reduce: fn(Tracer<'b>, &[usize]) -> Tracer<'b>,
) -> Result<Vec<Tracer<'b>>> {
    let axes = reduced_axes(call, x)?;
    finish(call, reduce(x, &axes), &axes)
}

fn mean<'b>(x: Tracer<'b>, axes: &[usize]) -> Tracer<'b> {
    (x.cast(x.dtype().promoted()).sum(axes) / &x.count(axes)).cast(x.dtype())
}

/// A scan of products, whose gradient divides by nothing and so is right at zeros too.
fn prod<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = call.operand("x")?;
    let (builder, axes) = (x.builder(), reduced_axes(call, x)?);
    infer::numeric(&x.ty())?;
    let kept = (0..x.rank()).filter(|axis| !axes.contains(axis)).collect_vec();
    let (results, steps) = ([x.count(&kept)], x.count(&axes));
    let factors = x.transpose(&[&kept[..], &axes].concat());
    let operands = ScanOperands {
        counts: builder.dim(&steps, DType::I64).broadcast(&results),
        carries: &[builder.scalar(1.0, x.dtype()).broadcast(&results)],
        sequences: &[factors.reshape(&[x.count(&kept), steps.clone()])],
        captured: &[],
        reverse: false,
        steps,
    };
    let products = builder.scan(operands, |_, step| Ok(vec![step[0] * step[1]]))?[0];
    let shape = kept.iter().map(|&axis| x.count(&[axis])).collect_vec();
    finish(call, products.reshape(&shape).unsqueeze(&axes), &axes)
}

/// The first or the last position of the extreme element, or of a NaN.
fn position_of<'b>(call: &Call<'_, 'b>, extreme: ReduceOp) -> Result<Vec<Tracer<'b>>> {
    let x = call.operand("x")?;
    let axis = call.axis("axis", -1, x.rank())?;
    let length = &x.shape()[axis];
    let other_axes: Vec<_> = (0..x.rank()).filter(|&other| other != axis).collect();
    let positions = x.builder().iota(length, DType::I64).unsqueeze(&other_axes);
    let wins = x.eq(x.reduce(extreme, &[axis])) | x.ne(x);
    x.builder().require(&length.least(1), &1.into(), "the axis must not be empty")?;
    let position = if call.flag("last")? {
        positions.where_true(wins, 0).reduce(ReduceOp::Max, &[axis])
    } else {
        positions.where_true(wins, length).reduce(ReduceOp::Min, &[axis])
    };
    finish(call, position, &[axis])
}

fn finish<'b>(call: &Call, reduced: Tracer<'b>, axes: &[usize]) -> Result<Vec<Tracer<'b>>> {
    Ok(vec![if call.flag("keep_dims")? { reduced } else { reduced.squeeze(axes) }])
}
