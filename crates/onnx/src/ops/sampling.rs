//! Sampling an image at the points of a grid, whose coordinates run from -1 to 1.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::sampling;
use gradfuse_ir::{Window, ensure};
use itertools::Itertools;

use super::{Entry, Results, along, op};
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
    let (theta, size, builder) = (node.input(0)?, node.lengths_at(1)?, node.builder());
    ensure!(matches!(size.len(), 4 | 5), "expected the size of an image or a volume, got {size:?}");
    let (rank, aligns_corners) = (size.len() - 2, node.flag("align_corners", false)?);
    let theta = theta
        .conform(&[size[0].clone(), rank.into(), (rank + 1).into()], "theta must fit the size")?;
    let column = |at: usize| {
        let own = theta.slice_axis(2, Window::contiguous(at, 1)).squeeze(&[2]);
        own.unsqueeze(&(1..=rank).collect_vec())
    };
    let terms = size[2..].iter().enumerate().map(|(axis, length)| {
        let twice = builder.iota(length, theta.dtype()) * 2.0;
        let scaled =
            if aligns_corners { twice / &(length - 1).greatest(1) } else { (twice + 1.0) / length };
        along(scaled - 1.0, 1 + axis, rank + 2) * column(rank - 1 - axis)
    });
    Ok(vec![terms.fold(column(rank), |sum, term| sum + term)])
}
