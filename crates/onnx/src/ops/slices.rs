//! Ops that cut, join or pad along axes.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::slices;
use gradfuse_ir::{Dim, Tracer, Window, ensure};
use itertools::izip;

use super::{Entry, Results, distinct_axes, op};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("CenterCropPad", 18, centre),
    op("Concat", 4, |node| {
        Ok(vec![slices::concat(&node.all_inputs()?, node.required_int("axis")?)?])
    }),
    op("Pad", 2, |node| {
        let fill = node.builder().scalar(node.float("value", 0.0)?, node.input(0)?.dtype());
        pad(node, &dims(node.required_ints("pads")?), Some(fill), None)
    }),
    op("Pad", 11, |node| {
        pad(node, &node.dims(1)?, node.optional_input(2)?, node.optional_list(3)?)
    }),
    op("Slice", 1, |node| {
        let bounds = [dims(node.required_ints("starts")?), dims(node.required_ints("ends")?)];
        slice(node, bounds, node.ints("axes")?, None)
    }),
    op("Slice", 10, |node| {
        slice(node, [node.dims(1)?, node.dims(2)?], node.optional_list(3)?, node.optional_list(4)?)
    }),
    op("Split", 2, |node| split(node, node.ints("split")?.map(dims))),
    op("Split", 13, |node| split(node, node.has_input(1).then(|| node.many_dims(1)).transpose()?)),
];

fn dims(integers: Vec<i64>) -> Vec<Dim> {
    integers.into_iter().map(Dim::from).collect()
}

fn slice<'b>(
    node: &Node<'_, 'b>,
    bounds: [Vec<Dim>; 2],
    axes: Option<Vec<i64>>,
    steps: Option<Vec<i64>>,
) -> Results<'b> {
    Ok(vec![slices::slice(node, node.input(0)?, bounds, axes, steps)?])
}

/// Crops or pads each axis to its new length. An odd element goes at the end.
fn centre<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (mut x, lengths) = (node.input(0)?, node.lengths_at(1)?);
    let axes = node.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect());
    ensure!(axes.len() == lengths.len(), "the axes {axes:?} cannot have the lengths {lengths:?}");
    for (axis, length) in izip!(distinct_axes(&axes, x.rank())?, lengths) {
        let (own, kept) = (x.count(&[axis]), x.count(&[axis]).least(&length));
        x = x.slice_axis(axis, Window::contiguous((own - &kept).floor_div(2), &kept));
        x = x.pad_axis(axis, Window::contiguous((&length - kept).floor_div(2), length), 0);
    }
    Ok(vec![x])
}

fn split<'b>(node: &Node<'_, 'b>, given: Option<Vec<Dim>>) -> Results<'b> {
    let x = node.input(0)?;
    let axis = node.axis(0, x.rank())?;
    let (length, count) = (&x.shape()[axis], node.declared_outputs());
    let stated = node.int("num_outputs")?;
    ensure!(stated.is_none_or(|n| n == count as i64), "`num_outputs` must be {count}");
    let lengths = given.filter(|lengths| !lengths.is_empty()).unwrap_or_else(|| match stated {
        None => vec![length.floor_div(count); count],
        Some(_) => {
            let mut lengths = vec![length.ceil_div(count); count.saturating_sub(1)];
            lengths.push(length - lengths.iter().sum::<Dim>());
            lengths
        }
    });
    ensure!(lengths.len() == count, "{count} outputs cannot have the lengths {lengths:?}");
    x.split(axis, &lengths)
}

fn pad<'b>(
    node: &Node<'_, 'b>,
    pads: &[Dim],
    fill: Option<Tracer<'b>>,
    axes: Option<Vec<i64>>,
) -> Results<'b> {
    let mode = node.text("mode", "constant")?.to_lowercase();
    Ok(vec![slices::pad(node, &mode, pads, fill, axes)?])
}
