//! Ops that read elements by their positions. A node's inputs are the data and the indices.

use gradfuse_ir::{DType, Dim, Result, Tracer, Window, ensure, invalid, resolve_axis};
use itertools::Itertools;

use super::{along, flattened, positions};
use crate::SourceNode;
use crate::lengths::renamed;

/// Makes indices that may count from the end count from the start. One out of range is an error.
pub fn resolved<'b>(
    node: &dyn SourceNode<'b>,
    indices: Tracer<'b>,
    length: &Dim,
) -> Result<Tracer<'b>> {
    ensure!(indices.dtype().is_integer(), "the indices must be integers, got {}", indices.ty());
    let given = indices.cast(DType::I64);
    let indices = (given + length).where_true(given.lt(0), given);
    let is_valid = indices.ge(0) & indices.lt(length);
    if !node.always_holds(is_valid)? {
        let complaint = "the index {value} is out of range for an axis of length {limit}";
        node.builder().check(is_valid, given, &format!("{}: {complaint}", node.place()), length);
    }
    Ok(indices)
}

pub fn gather<'b>(node: &dyn SourceNode<'b>, axis: i64) -> Result<Tracer<'b>> {
    let (x, indices) = (node.input(0)?, node.input(1)?);
    let axis = resolve_axis(axis, x.rank())?;
    let Some(index) = only_index(node, &x.shape()[axis])? else {
        return picked(node, x, indices, axis);
    };
    let slice = x.slice_axis(axis, Window::contiguous(index, 1));
    Ok(slice.reshape(&picked_shape(x, indices, axis)))
}

/// The entries of `x` along `axis`, whose place the axes of `indices` take.
pub fn picked<'b>(
    node: &dyn SourceNode<'b>,
    x: Tracer<'b>,
    indices: Tracer<'b>,
    axis: usize,
) -> Result<Tracer<'b>> {
    let listed = flattened(resolved(node, indices, &x.shape()[axis])?);
    Ok(x.gather(along(listed, axis, x.rank()), axis).reshape(&picked_shape(x, indices, axis)))
}

fn picked_shape(x: Tracer, indices: Tracer, axis: usize) -> Vec<Dim> {
    [&x.shape()[..axis], &indices.shape(), &x.shape()[axis + 1..]].concat()
}

/// The index of a gather, from the start of the axis, if it has just one and that is known.
fn only_index(node: &dyn SourceNode, length: &Dim) -> Result<Option<Dim>> {
    let known = node.known(1)?.filter(|it| it.dtype.is_integer() && it.elements.len() == 1);
    let Some(given) = known.and_then(|array| array.elements[0].dim()) else { return Ok(None) };
    let index = match given.as_constant() {
        Some(..0) => length + &given,
        _ if node.lengths().is_nonnegative(&given) => given.clone(),
        _ => return Ok(None),
    };
    let place = node.place();
    let reason = format!("{place}: the index {given} is out of range for a length of {length}");
    node.builder().require(&index, &index.greatest(0).least(length - 1), reason)?;
    Ok(Some(index))
}

/// The data, the axis and the indices of an op that has an index for each element.
pub(super) fn elementwise<'b>(
    node: &dyn SourceNode<'b>,
    axis: i64,
) -> Result<(Tracer<'b>, usize, Tracer<'b>)> {
    let (x, indices) = (node.input(0)?, node.input(1)?);
    ensure!(x.rank() == indices.rank(), "{} and {} must have one rank", x.ty(), indices.ty());
    let axis = resolve_axis(axis, x.rank())?;
    let indices = resolved(node, indices, &x.shape()[axis])?;
    node.builder().status().map(|()| (x, axis, indices))
}

/// Windows from the start of each axis: as long as `other` is, but along `axis` as `x` is.
pub(super) fn corner(x: Tracer, other: Tracer, axis: usize) -> Vec<Window> {
    let mut shape = other.shape();
    shape[axis] = x.shape()[axis].clone();
    shape.into_iter().map(|length| Window::contiguous(0, length)).collect()
}

pub fn gather_elements<'b>(node: &dyn SourceNode<'b>, axis: i64) -> Result<Tracer<'b>> {
    let (x, axis, indices) = elementwise(node, axis)?;
    let reached = x.slice(corner(x, indices, axis));
    node.builder().status()?;
    Ok(reached.gather(indices, axis))
}

/// The upper or lower part of each matrix, from the diagonal `first` on.
pub fn triangle<'b>(x: Tracer<'b>, first: Tracer<'b>, is_upper: bool) -> Result<Tracer<'b>> {
    ensure!(x.rank() >= 2, "expected matrices, got {}", x.ty());
    let diagonal = positions(x, x.rank() - 1) - positions(x, x.rank() - 2);
    Ok(x.where_true(if is_upper { diagonal.ge(first) } else { diagonal.le(first) }, 0))
}

/// Data as `[batch.., slices, rest]`, with indices that pick among its slices.
pub(super) struct Slices<'b> {
    pub view: Tracer<'b>,
    /// `[batch.., picks, 1]`.
    pub indices: Tracer<'b>,
    /// Of the picked slices: `[batch.., picks.., rest..]`.
    pub shape: Vec<Dim>,
}

impl<'b> Slices<'b> {
    /// The last axis of the node's indices holds the coordinates of one slice.
    pub fn of(node: &dyn SourceNode<'b>, batch_rank: usize) -> Result<Self> {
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

pub fn gather_slices<'b>(node: &dyn SourceNode<'b>, batch_rank: usize) -> Result<Tracer<'b>> {
    let Slices { view, indices, shape } = Slices::of(node, batch_rank)?;
    Ok(view.gather(indices, batch_rank).reshape(&shape))
}

/// The coordinates of each element that is not 0, as `[rank, count]`.
pub fn nonzero(x: Tracer) -> Result<Tracer> {
    let (builder, shape) = (x.builder(), x.with_rank(1).shape());
    let offsets =
        builder.iota(x.ty().elements(), DType::I64).compress(flattened(x.cast(DType::Bool)), 0)?;
    let coordinates = (0..shape.len()).map(|axis| {
        let whole = offsets / &shape[axis + 1..].iter().product::<Dim>();
        if axis == 0 { whole } else { whole.fmod(&shape[axis]) }.unsqueeze(&[0])
    });
    builder.concat(&coordinates.collect_vec(), 0)
}
