//! Broadcasting of open dims. In the graph only the literal 1 broadcasts, but in a file any length does
//! that turns out to be 1.

use gradfuse_ir::{DType, Dim, Result, SizeHints, Tracer};
use itertools::Itertools;

use crate::SourceNode;
use crate::decisions::Asker;
use crate::lengths::{plainest, renamed};

/// Gives operands that broadcast to each other one name for each length.
pub fn aligned<'b, const N: usize>(
    node: &dyn SourceNode<'b>,
    operands: [Tracer<'b>; N],
) -> Result<[Tracer<'b>; N]> {
    aligned_before(node, operands, 0)
}

/// Like [`aligned`], but leaves the last `kept` axes of each operand alone.
pub fn aligned_before<'b, const N: usize>(
    node: &dyn SourceNode<'b>,
    mut operands: [Tracer<'b>; N],
    kept: usize,
) -> Result<[Tracer<'b>; N]> {
    let (given, mut shapes) = (operands, operands.map(Tracer::shape));
    let reason =
        || format!("the shapes of {} must match", given.map(Tracer::ty).iter().join(" and "));
    let asker = node.asker().because(reason);
    for from_end in kept..shapes.iter().map(Vec::len).max().unwrap_or(0) {
        let own = shapes.iter().filter_map(|shape| shape.iter().nth_back(from_end));
        if let Some(common) = common_to_computed(node, &own.cloned().collect_vec())? {
            for (operand, shape) in operands.iter_mut().zip(&mut shapes) {
                let Some(axis) = shape.len().checked_sub(from_end + 1) else { continue };
                if node.asker().decisions.is_computed(&shape[axis]) && shape[axis] != common {
                    *operand = broadcast_along(*operand, axis, &common, reason)?;
                    shape[axis] = common.clone();
                }
            }
        }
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

/// The length that these broadcast to, if only a run can tell which of them are 1.
fn common_to_computed(node: &dyn SourceNode, lengths: &[Dim]) -> Result<Option<Dim>> {
    let asker = node.asker();
    let lengths = lengths.iter().filter(|it| !it.is(1)).unique();
    let (computed, open): (Vec<_>, Vec<_>) =
        lengths.partition(|it| asker.decisions.is_computed(it));
    if computed.is_empty() {
        return Ok(None);
    }
    for length in open {
        if !asker.is_one(length)? {
            return Ok(Some(length.clone()));
        }
    }
    // Two spellings of one length are the common case, and need no gather.
    let spelled = |dim: &&Dim| (dim.symbols(), SizeHints::generic(dim));
    if computed.iter().map(spelled).all_equal() {
        return Ok(None);
    }
    let common = computed.into_iter().cloned().reduce(|a, b| a.greatest(&b) * a.least(b).least(1));
    let common = node.builder().dim(common.expect("there are lengths"), DType::I64);
    node.builder().size(common).map(Some)
}

/// `x` has either `length` or 1 along `axis`. A gather serves both, since it clamps its indices.
fn broadcast_along<'b>(
    x: Tracer<'b>,
    axis: usize,
    length: &Dim,
    reason: impl Fn() -> String,
) -> Result<Tracer<'b>> {
    let distance = |to: Dim| (x.count(&[axis]) - &to).greatest(to - x.count(&[axis]));
    x.builder().require(
        &distance(1.into()).least(distance(length.clone())),
        &0.into(),
        reason(),
    )?;
    let others = (0..x.rank()).filter(|&other| other != axis).collect_vec();
    Ok(x.gather(x.builder().iota(length, DType::I64).unsqueeze(&others), axis))
}

/// Replaces each of the lengths of one axis by 1 or by their common length.
pub fn unify(asker: &Asker, mut lengths: Vec<&mut Dim>) -> Result<()> {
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
