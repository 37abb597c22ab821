//! Ops that read or write elements by their positions.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::indexing::{self, gather, gather_elements, gather_slices};
use gradfuse_import::ops::scatter::{Reduction, scatter_elements, scatter_slices};
use gradfuse_ir::{DType, Error, Result, invalid, resolve_axis};

use super::{Entry, Results, along, composite, op, positions};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("Gather", 1, |node| Ok(vec![gather(node, node.int("axis")?.unwrap_or(0))?])),
    op("GatherElements", 11, |node| {
        Ok(vec![gather_elements(node, node.int("axis")?.unwrap_or(0))?])
    }),
    op("GatherND", 11, |node| {
        let given = node.int("batch_dims")?.unwrap_or(0);
        let batch_rank = usize::try_from(given).map_err(|_| invalid!("`batch_dims` is {given}"))?;
        Ok(vec![gather_slices(node, batch_rank)?])
    }),
    op("ReverseSequence", 10, reverse_sequences),
    op("Scatter", 9, scatter),
    op("ScatterElements", 11, scatter),
    op("ScatterND", 11, |node| Ok(vec![scatter_slices(node, reduction(node)?)?])),
    op("TensorScatter", 24, update_cache),
    op("Trilu", 14, triangle),
];

fn scatter<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    Ok(vec![scatter_elements(node, node.int("axis")?.unwrap_or(0), reduction(node)?)?])
}

fn reduction(node: &Node) -> Result<Reduction> {
    Ok(match &*node.text("reduction", "none")?.to_lowercase() {
        "none" => Reduction::Replace,
        "add" => Reduction::Add,
        "max" => Reduction::Max,
        "min" => Reduction::Min,
        "mul" => Reduction::Multiply,
        other => {
            return Err(Error::Unsupported(format!("the reduction {other:?} is not supported")));
        }
    })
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
