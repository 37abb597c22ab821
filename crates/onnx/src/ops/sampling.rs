//! Sampling an image at the points of a grid, whose coordinates run from -1 to 1.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::sampling;

use super::{Entry, Results, op};
use crate::node::Node;

pub(super) const OPS: &[Entry] =
    &[op("AffineGrid", 20, affine_grid), op("GridSample", 16, grid_sample)];

fn grid_sample<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let mode = node.text("mode", "linear")?.to_lowercase();
    let padding = node.text("padding_mode", "zeros")?.to_lowercase();
    let operands = [node.input(0)?, node.input(1)?];
    Ok(vec![sampling::grid_sample(operands, &mode, &padding, node.flag("align_corners", false)?)?])
}

fn affine_grid<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let aligns_corners = node.flag("align_corners", false)?;
    Ok(vec![sampling::affine_grid(node.input(0)?, &node.lengths_at(1)?, aligns_corners)?])
}
