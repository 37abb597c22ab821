//! Ops that read or write elements by their positions.

use gradfuse_import::SourceNode;
use gradfuse_import::lengths::renamed;
use gradfuse_import::ops::indexing::{
    self, corner, elementwise, gather, gather_elements, resolved,
};
use gradfuse_ir::{
    DType, Dim, Error, ReduceOp, Result, Tracer, Window, ensure, invalid, resolve_axis,
};

use super::{Entry, Results, along, composite, op, positions};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("Gather", 1, |node| Ok(vec![gather(node, node.int("axis")?.unwrap_or(0))?])),
    op("GatherElements", 11, |node| {
        Ok(vec![gather_elements(node, node.int("axis")?.unwrap_or(0))?])
    }),
    op("GatherND", 11, gather_slices),
    op("ReverseSequence", 10, reverse_sequences),
    op("Scatter", 9, scatter_elements),
    op("ScatterElements", 11, scatter_elements),
    op("ScatterND", 11, scatter_slices),
    op("TensorScatter", 24, update_cache),
    op("Trilu", 14, triangle),
];

fn scatter_elements<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, axis, indices) = elementwise(node, node.int("axis")?.unwrap_or(0))?;
    let updates = node.input(2)?.conform(&indices.shape(), "the updates must fit the indices")?;
    Ok(vec![scatter(node, x, updates, indices, axis)?])
}

/// Data as `[batch.., slices, rest]`, with indices that pick among its slices.
struct Slices<'b> {
    view: Tracer<'b>,
    /// `[batch.., picks, 1]`.
    indices: Tracer<'b>,
    /// Of the picked slices, as ONNX has it.
    shape: Vec<Dim>,
}

impl<'b> Slices<'b> {
    /// The last axis of the node's indices holds the coordinates of one slice.
    fn of(node: &Node<'_, 'b>, batch_rank: usize) -> Result<Self> {
        let (x, given) = (node.input(0)?, node.input(1)?);
        let unfit = || invalid!("the indices {} do not fit {}", given.ty(), x.ty());
        let (lengths, mut shape) = (x.shape(), given.shape());
        let count = shape.pop().and_then(|count| count.as_constant()).ok_or_else(unfit)? as usize;
        ensure!(batch_rank <= shape.len() && batch_rank + count <= x.rank(), "{}", unfit());
        let (batch, (indexed, rest)) =
            (&lengths[..batch_rank], lengths[batch_rank..].split_at(count));
        let mut offsets = node.builder().scalar(0, DType::I64).broadcast(&shape);
        for (at, length) in indexed.iter().enumerate() {
            let coordinate = given.slice_axis(shape.len(), Window::contiguous(at, 1));
            offsets = offsets * length + resolved(node, coordinate.reshape(&shape), length)?;
        }
        node.builder().status()?;
        shape[..batch_rank].clone_from_slice(batch);
        let offsets = renamed(offsets, &shape, || unfit().to_string())?;
        let in_batch =
            |a: &[Dim], b: &[Dim]| [batch, &[a.iter().product(), b.iter().product()]].concat();
        Ok(Self {
            view: x.reshape(&in_batch(indexed, rest)),
            indices: offsets.reshape(&in_batch(&shape[batch_rank..], &[])),
            shape: [&shape, rest].concat(),
        })
    }
}

fn gather_slices<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let given = node.int("batch_dims")?.unwrap_or(0);
    let batch_rank = usize::try_from(given).map_err(|_| invalid!("`batch_dims` is {given}"))?;
    let Slices { view, indices, shape } = Slices::of(node, batch_rank)?;
    Ok(vec![view.gather(indices, batch_rank).reshape(&shape)])
}

fn scatter_slices<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, Slices { view, indices, shape }) = (node.input(0)?, Slices::of(node, 0)?);
    let updates = node.input(2)?.conform(&shape, "the updates must fit the indices")?;
    node.builder().status()?;
    let updates = updates.reshape(&[indices.shape()[0].clone(), view.shape()[1].clone()]);
    Ok(vec![scatter(node, view, updates, indices, 0)?.reshape(&x.shape())])
}

/// `indices` broadcast to `updates`, which may be shorter than `x` along the other axes.
pub(super) fn scatter<'b>(
    node: &Node<'_, 'b>,
    x: Tracer<'b>,
    updates: Tracer<'b>,
    indices: Tracer<'b>,
    axis: usize,
) -> Result<Tracer<'b>> {
    ensure!(x.dtype() == updates.dtype(), "{} cannot be updated with {}", x.ty(), updates.ty());
    let (length, whole) = (&x.shape()[axis], corner(x, x, axis));
    let spread = |op: ReduceOp, terms: Tracer<'b>| {
        let identity = node.builder().scalar(op.identity(terms.dtype()), terms.dtype());
        terms.scatter(op, indices, axis, length).pad(whole.clone(), identity)
    };
    let wide = if x.dtype().is_float() { x.dtype().arithmetic() } else { DType::I64 };
    let result = match &*node.text("reduction", "none")?.to_lowercase() {
        // The last update wins, as in ONNX Runtime. It is only moved, and so keeps its bits.
        "none" => {
            let order = positions(indices, axis).broadcast(&indices.shape());
            let last = order.scatter(ReduceOp::Max, indices, axis, length);
            let last = last.broadcast(&updates.gather(last, axis).shape());
            let moved = updates.gather(last, axis).pad(whole.clone(), 0);
            moved.where_true(last.pad(whole, -1).ge(0), x)
        }
        "add" => x.cast(wide) + spread(ReduceOp::Sum, updates.cast(wide)),
        "max" => x.cast(wide).max(spread(ReduceOp::Max, updates.cast(wide))),
        "min" => x.cast(wide).min(spread(ReduceOp::Min, updates.cast(wide))),
        // Logarithms in f64 are exact enough only for a narrower result.
        "mul" if x.dtype().arithmetic() == DType::F32 => {
            let sums = |terms: Tracer<'b>| spread(ReduceOp::Sum, terms.cast(DType::F64));
            x.cast(DType::F64) * product(updates.cast(DType::F64), sums)
        }
        other => {
            let what = format!("the reduction {other:?} of {}", x.dtype());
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

fn reverse_sequences<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let x = node.input(0)?;
    let [batch, time] = [("batch_axis", 1), ("time_axis", 0)]
        .map(|(name, usual)| resolve_axis(node.int(name)?.unwrap_or(usual), x.rank()));
    let (batch, time) = (batch?, time?);
    let lengths =
        node.input(1)?.conform(&[x.count(&[batch])], "each sample must have one length")?;
    let (lengths, steps) = (lengths.cast(DType::I64), x.count(&[time]));
    let message =
        format!("{}: the sequence length {{value}} is not between 0 and {{limit}}", node.place());
    node.builder().check(lengths.ge(0) & lengths.le(&steps), lengths, &message, &steps);
    let (lengths, at) = (along(lengths, batch, x.rank()), positions(x, time));
    Ok(vec![x.gather((lengths - 1 - at).where_true(at.lt(lengths), at), time)])
}

/// Each sample's update goes into its cache from a position of its own.
fn update_cache<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (cache, axis) = (node.input(0)?, node.axis(-2, node.input(0)?.rank())?);
    let (mut shape, count) = (cache.shape(), node.input(1)?.count(&[axis]));
    let room = std::mem::replace(&mut shape[axis], count.clone());
    let update = node.input(1)?.conform(&shape, "the update must fit the cache")?;
    let starts = node
        .optional_input(2)?
        .map(|it| it.conform(&shape[..1], "each sample must have one index"));
    let starts = starts.unwrap_or(Ok(node.builder().scalar(0, DType::I64).with_rank(1)))?;
    let mut source = positions(cache, axis) - along(starts, 0, cache.rank());
    match &*node.text("mode", "linear")?.to_lowercase() {
        "circular" => source = composite("mod", &[source, node.builder().dim(room, DType::I64)])?,
        "linear" => {
            let (last, complaint) =
                (room - &count, "the index {value} is not between 0 and {limit}");
            node.builder().check(
                starts.ge(0) & starts.le(&last),
                starts,
                &format!("{}: {complaint}", node.place()),
                &last,
            );
        }
        other => return Err(invalid!("`mode` must be linear or circular, got {other:?}")),
    }
    Ok(vec![update.gather(source, axis).where_true(source.ge(0) & source.lt(&count), cache)])
}

fn triangle<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let first = node.optional_input(1)?.map(|k| k.reshape(&[]));
    let first = first.unwrap_or_else(|| node.builder().scalar(0, DType::I64));
    Ok(vec![indexing::triangle(node.input(0)?, first, node.flag("upper", true)?)?])
}
