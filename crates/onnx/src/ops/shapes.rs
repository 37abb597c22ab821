//! Ops that rearrange or repeat all the elements.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::shapes::{
    depth_to_space, expand, reshape, space_to_depth, squeeze, tile,
};
use gradfuse_ir::{Result, Tracer, ensure, resolve_axis};

use super::{Entry, Results, distinct_axes, op};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("DepthToSpace", 1, |node| in_blocks(node, depth_to_space)),
    op("Expand", 8, |node| Ok(vec![expand(node, node.input(0)?, node.lengths_at(1)?)?])),
    op("Flatten", 1, flatten),
    op("Reshape", 5, |node| Ok(vec![reshape(node, !node.flag("allowzero", false)?)?])),
    op("SpaceToDepth", 1, |node| in_blocks(node, space_to_depth)),
    op("Squeeze", 1, |node| Ok(vec![squeeze(node, node.ints("axes")?)?])),
    op("Squeeze", 13, |node| Ok(vec![squeeze(node, node.optional_list(1)?)?])),
    op("Tile", 6, |node| Ok(vec![tile(node.input(0)?, &node.lengths_at(1)?)?])),
    op("Transpose", 1, transpose),
    op("Unsqueeze", 1, |node| unsqueeze(node, &node.required_ints("axes")?)),
    op("Unsqueeze", 13, |node| unsqueeze(node, &node.list(1)?)),
];

fn flatten<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, given) = (node.input(0)?, node.int("axis")?.unwrap_or(1));
    let axis = if given == x.rank() as i64 { x.rank() } else { resolve_axis(given, x.rank())? };
    let shape = x.shape();
    Ok(vec![x.reshape(&[shape[..axis].iter().product(), shape[axis..].iter().product()])])
}

fn unsqueeze<'b>(node: &Node<'_, 'b>, axes: &[i64]) -> Results<'b> {
    let x = node.input(0)?;
    Ok(vec![x.unsqueeze(&distinct_axes(axes, x.rank() + axes.len())?)])
}

fn transpose<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let x = node.input(0)?;
    let order = node.ints("perm")?.unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    Ok(vec![x.transpose(&distinct_axes(&order, x.rank())?)])
}

fn in_blocks<'b>(
    node: &Node<'_, 'b>,
    apply: fn(Tracer, i64, bool) -> Result<Tracer>,
) -> Results<'b> {
    let mode = node.text("mode", "DCR")?.to_uppercase();
    ensure!(mode == "DCR" || mode == "CRD", "`mode` must be DCR or CRD, got {mode:?}");
    Ok(vec![apply(node.input(0)?, node.required_int("blocksize")?, mode == "DCR")?])
}
