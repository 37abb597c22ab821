//! Ops that pick elements by their positions.

use gradfuse_ir::{DType, Dim, Result, Tracer, Window, ensure};
use itertools::Itertools;

use super::{Entry, Results, along, op, positions};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[op("Gather", 1, gather), op("Trilu", 14, triangle)];

/// Makes indices that may count from the end count from the start. One out of range is an error.
pub(super) fn resolved<'b>(
    node: &Node<'_, 'b>,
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

fn gather<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, indices) = (node.input(0)?, node.input(1)?);
    let axis = node.axis(0, x.rank())?;
    let mut shape = x.shape();
    let length = shape.splice(axis..=axis, indices.shape()).collect_vec().remove(0);
    let picked = match only_index(node, &length)? {
        Some(index) => x.slice_axis(axis, Window::contiguous(index, 1)),
        None => {
            let listed = resolved(node, indices, &length)?.reshape(&[indices.ty().elements()]);
            x.gather(along(listed, axis, x.rank()), axis)
        }
    };
    Ok(vec![picked.reshape(&shape)])
}

/// The index of a Gather, from the start of the axis, if it has just one and that is known.
fn only_index(node: &Node, length: &Dim) -> Result<Option<Dim>> {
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

fn triangle<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let x = node.input(0)?;
    ensure!(x.rank() >= 2, "expected matrices, got {}", x.ty());
    let diagonal = positions(x, x.rank() - 1) - positions(x, x.rank() - 2);
    let first = node.optional_input(1)?.map(|k| k.reshape(&[]));
    let first = first.unwrap_or_else(|| node.builder().scalar(0, DType::I64));
    let is_kept = if node.flag("upper", true)? { diagonal.ge(first) } else { diagonal.le(first) };
    Ok(vec![x.where_true(is_kept, 0)])
}
