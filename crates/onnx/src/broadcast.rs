//! Broadcasting of open dims. In the graph only the literal 1 broadcasts, but in ONNX any length does
//! that turns out to be 1.

use gradfuse_ir::{Dim, Result, Tracer};
use itertools::Itertools;

use crate::decisions::Asker;
use crate::lengths::{plainest, renamed};
use crate::node::Node;

/// Gives operands that broadcast to each other one name for each length.
pub(crate) fn aligned<'b, const N: usize>(
    node: &Node<'_, 'b>,
    operands: [Tracer<'b>; N],
) -> Result<[Tracer<'b>; N]> {
    aligned_before(node, operands, 0)
}

/// Like [`aligned`], but leaves the last `kept` axes of each operand alone.
pub(crate) fn aligned_before<'b, const N: usize>(
    node: &Node<'_, 'b>,
    mut operands: [Tracer<'b>; N],
    kept: usize,
) -> Result<[Tracer<'b>; N]> {
    let (given, mut shapes) = (operands, operands.map(Tracer::shape));
    let reason =
        || format!("the shapes of {} must match", given.map(Tracer::ty).iter().join(" and "));
    let asker = node.asker().because(reason);
    for from_end in kept..shapes.iter().map(Vec::len).max().unwrap_or(0) {
        let lengths = shapes.iter_mut().filter_map(|shape| shape.iter_mut().nth_back(from_end));
        unify(&asker, lengths.collect())?;
    }
    for (operand, wanted) in operands.iter_mut().zip(&shapes) {
        if operand.shape() != *wanted {
            *operand = renamed(*operand, wanted, reason)?;
        }
    }
    Ok(operands)
}

/// Replaces each of the lengths of one axis by 1 or by their common length.
pub(crate) fn unify(asker: &Asker, mut lengths: Vec<&mut Dim>) -> Result<()> {
    // The length of a slice such as `[-1:]` is 1 unless its axis is empty.
    let is_short = |length: &Dim| (-length.clone() + 1).is_nonnegative() && !length.is(0);
    let one = Dim::from(1);
    loop {
        let open = lengths.iter().map(|it| &**it).filter(|it| !it.is(1)).unique().collect_vec();
        if open.len() < 2 {
            return Ok(());
        }
        let common = plainest(open.iter().copied().filter(|it| !is_short(it))).unwrap_or(open[0]);
        let other = open[usize::from(open[0] == common)];
        let (old, new) = if is_short(other) && asker.are_equal(other, &one)? {
            (other, &one)
        } else if asker.are_equal(other, common)? {
            (other, common)
        } else if asker.are_equal(other, &one)? {
            (other, &one)
        } else if asker.are_equal(common, &one)? {
            (common, &one)
        } else {
            // They differ, which renaming the axis reports.
            (other, common)
        };
        let (old, new) = (old.clone(), new.clone());
        lengths.iter_mut().filter(|it| ***it == old).for_each(|it| **it = new.clone());
    }
}
