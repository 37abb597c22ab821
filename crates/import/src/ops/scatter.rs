//! Ops that write elements by their positions. A node's inputs are the data, the indices and the
//! updates.

use gradfuse_ir::{DType, Error, ReduceOp, Result, Tracer, ensure};

use super::indexing::{Slices, corner, elementwise};
use super::positions;
use crate::SourceNode;

/// How an update joins what is there.
#[derive(Clone, Copy)]
pub enum Reduction {
    Replace,
    Add,
    Max,
    Min,
    Multiply,
}

pub fn scatter_elements<'b>(
    node: &dyn SourceNode<'b>,
    axis: i64,
    reduction: Reduction,
) -> Result<Tracer<'b>> {
    let (x, axis, indices) = elementwise(node, axis)?;
    let updates = node.input(2)?.conform(&indices.shape(), "the updates must fit the indices")?;
    scatter(x, updates, indices, axis, reduction)
}

pub fn scatter_slices<'b>(node: &dyn SourceNode<'b>, reduction: Reduction) -> Result<Tracer<'b>> {
    let (x, Slices { view, indices, shape }) = (node.input(0)?, Slices::of(node, 0)?);
    let updates = node.input(2)?.conform(&shape, "the updates must fit the indices")?;
    node.builder().status()?;
    let updates = updates.reshape(&[indices.shape()[0].clone(), view.shape()[1].clone()]);
    Ok(scatter(view, updates, indices, 0, reduction)?.reshape(&x.shape()))
}

/// `indices` broadcast to `updates`, which may be shorter than `x` along the other axes.
pub fn scatter<'b>(
    x: Tracer<'b>,
    updates: Tracer<'b>,
    indices: Tracer<'b>,
    axis: usize,
    reduction: Reduction,
) -> Result<Tracer<'b>> {
    ensure!(x.dtype() == updates.dtype(), "{} cannot be updated with {}", x.ty(), updates.ty());
    let (length, whole) = (&x.shape()[axis], corner(x, x, axis));
    let spread = |op: ReduceOp, terms: Tracer<'b>| {
        let identity = x.builder().scalar(op.identity(terms.dtype()), terms.dtype());
        terms.scatter(op, indices, axis, length).pad(whole.clone(), identity)
    };
    let wide = if x.dtype().is_float() { x.dtype().arithmetic() } else { DType::I64 };
    let result = match reduction {
        // The last update wins, as in ONNX Runtime. It is only moved, and so keeps its bits.
        Reduction::Replace => {
            let order = positions(indices, axis).broadcast(&indices.shape());
            let last = order.scatter(ReduceOp::Max, indices, axis, length);
            let last = last.broadcast(&updates.gather(last, axis).shape());
            let moved = updates.gather(last, axis).pad(whole.clone(), 0);
            moved.where_true(last.pad(whole, -1).ge(0), x)
        }
        Reduction::Add => x.cast(wide) + spread(ReduceOp::Sum, updates.cast(wide)),
        Reduction::Max => x.cast(wide).max(spread(ReduceOp::Max, updates.cast(wide))),
        Reduction::Min => x.cast(wide).min(spread(ReduceOp::Min, updates.cast(wide))),
        // Logarithms in f64 are exact enough only for a narrower result.
        Reduction::Multiply if x.dtype().arithmetic() == DType::F32 => {
            let sums = |terms: Tracer<'b>| spread(ReduceOp::Sum, terms.cast(DType::F64));
            x.cast(DType::F64) * product(updates.cast(DType::F64), sums)
        }
        Reduction::Multiply => {
            let what = format!("the reduction \"mul\" of {}", x.dtype());
            return Err(Error::Unsupported(format!("{what} is not supported")));
        }
    };
    Ok(result.cast(x.dtype()))
}

/// The products of the groups that `sums` adds up, through logarithms.
fn product<'b>(factors: Tracer<'b>, sums: impl Fn(Tracer<'b>) -> Tracer<'b>) -> Tracer<'b> {
    let is_zero = factors.eq(0.0);
    let magnitude = sums(factors.unless(is_zero, 1.0).abs().log()).exp();
    let sign = 1.0 - sums(factors.lt(0.0)).fmod(2.0) * 2.0;
    // A lone zero stays a factor, so that it has a gradient.
    let (zeros, lone) = (sums(is_zero), sums(factors.where_true(is_zero, 0.0)));
    lone.unless(zeros.gt(1.0), 0.0).unless(zeros.eq(0.0), 1.0) * sign * magnitude
}
