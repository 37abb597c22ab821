//! Ops that cut, join or pad along axes.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::aligned;
use gradfuse_import::ops::slices::{concat, pad, slice};
use gradfuse_import::ops::{distinct_axes, flattened};
use gradfuse_ir::{DType, Dim, Result, Tracer, ensure};
use itertools::{Itertools, chain, izip};

use super::{Line, Many, One, many, op};
use crate::node::Node;

pub(super) const OPS: &[Line] = &[
    op("concat(X, AxisTensor|axis)", |node| {
        let parts = node.tensors(0)?.into_iter().map(|x| x.with_rank(1)).collect_vec();
        concat(&parts, node.number(1)?.as_i64())
    }),
    op("pad(X, pad_value)", |node| {
        let (x, pads) = (node.input(0)?, node.ints("paddings")?.into_iter().map(Dim::from));
        let (before, after): (Vec<_>, Vec<_>) = pads.tuples().unzip();
        pad(node, "constant", &[before, after].concat(), Some(node.scalar(1, x.dtype())?), None)
    }),
    op("= pad2d(X, Paddings|paddings)", |node| {
        pad_image(node, node.dims(1)?.into_iter().tuples().collect())
    }),
    // Its pads begin with the last axis.
    op("pad3d(X, Paddings|paddings)", |node| {
        pad_image(node, node.dims(1)?.into_iter().rev().tuples().map(|(a, b)| (b, a)).collect())
    }),
    op(
        "set_value(Input, StartsTensorList|starts, EndsTensorList|ends, StepsTensorList|steps, ValueTensor|values|fp32_values)",
        |node| {
            let values = node.input(4)?;
            let shape = node.ints("shape")?.into_iter().map(Dim::from).collect_vec();
            set_value(
                node,
                1,
                if node.tensors(4)?.is_empty() { values.reshape(&shape) } else { values },
            )
        },
    ),
    op("set_value_with_tensor =", |node| set_value(node, 2, node.input(1)?)),
    op(
        "slice(Input, StartsTensor|StartsTensorList|starts, EndsTensor|EndsTensorList|ends)",
        |node| Cut::of(node, 1)?.apply(node, node.input(0)?),
    ),
    op("strided_slice =", |node| Cut::of(node, 1)?.apply(node, node.input(0)?)),
    op(
        "= strided_slice(Input, StartsTensor|StartsTensorList|starts, EndsTensor|EndsTensorList|ends, StridesTensor|StridesTensorList|strides)",
        |node| {
            // Paddle 2 ends at -1 to go back through the first element.
            let mut cut = Cut::of(node, 1)?;
            for (end, _) in
                izip!(&mut cut.ends, &cut.steps).filter(|(end, step)| **step < 0 && end.is(-1))
            {
                *end = i64::MIN.into();
            }
            cut.apply(node, node.input(0)?)
        },
    ),
    many("split(X, SectionsTensorList|sections, AxisTensor|axis)", |node| {
        split(node, node.many_dims(1)?, 2)
    }),
    many("split_with_num =", |node| split(node, Vec::new(), 1)),
    many("unbind", unstack),
    many("unstack(X) -> Y", unstack),
];

/// A slice, of which some axes may be dropped.
struct Cut {
    axes: Vec<i64>,
    starts: Vec<Dim>,
    ends: Vec<Dim>,
    steps: Vec<i64>,
    dropped: Vec<i64>,
}

impl Cut {
    /// The starts are the operand at `first`, and the ends and any steps follow.
    fn of(node: &Node, first: usize) -> Result<Self> {
        let (axes, dropped) = (node.ints("axes")?, node.ints("decrease_axis|decrease_axes")?);
        let (starts, mut ends) = (node.dims(first)?, node.dims(first + 1)?);
        for (axis, start, end) in izip!(&axes, &starts, &mut ends) {
            // The largest i32 stands for no end. That of the index -1 may be written as 0.
            let is_open = end.as_constant().is_some_and(|it| it >= i32::MAX.into());
            if is_open || start.is(-1) && dropped.contains(axis) {
                *end = i64::MAX.into();
            }
        }
        let steps = node.optional_list(first + 2)?.unwrap_or(vec![1; axes.len()]);
        Ok(Self { axes, starts, ends, steps, dropped })
    }

    fn apply<'b>(self, node: &Node<'_, 'b>, x: Tracer<'b>) -> One<'b> {
        let y = slice(node, x, [self.starts, self.ends], Some(self.axes), Some(self.steps))?;
        node.builder().status()?;
        let dropped = distinct_axes(&self.dropped, y.rank())?;
        for &axis in &dropped {
            let reason =
                format!("{}: the index on axis {axis} of {} is out of range", node.place(), x.ty());
            node.builder().require(&y.count(&[axis]), &1.into(), reason)?;
        }
        Ok(y.squeeze(&dropped))
    }
}

/// Slices the positions of the elements, and scatters the values to them.
fn set_value<'b>(node: &Node<'_, 'b>, first: usize, values: Tracer<'b>) -> One<'b> {
    let (x, builder) = (node.input(0)?, node.builder());
    ensure!(node.ints("none_axes")?.is_empty(), "an index of None is not supported");
    let count = x.ty().elements();
    let places =
        Cut::of(node, first)?.apply(node, builder.iota(&count, DType::I64).reshape(&x.shape()))?;
    let [places, values] = aligned(node, [places, values.cast(x.dtype())])?;
    let places = places.with_rank(values.rank());
    let values = flattened(values.broadcast(&places.shape()));
    let order = builder.iota(values.count(&[0]), DType::I64) + 1;
    let source = order.scatter_add(flattened(places), 0, count) - 1;
    Ok(values.gather(source, 0).where_true(source.ge(0), flattened(x)).reshape(&x.shape()))
}

/// `pads` are those before and after each spatial axis.
fn pad_image<'b>(node: &Node<'_, 'b>, pads: Vec<(Dim, Dim)>) -> One<'b> {
    let mode = match node.text("mode", "constant")? {
        "replicate" => "edge",
        "circular" => "wrap",
        other => other,
    };
    let first = if node.has_channels_last()? { 1 } else { 2 };
    let axes = (first..).take(pads.len()).collect();
    let (before, after): (Vec<_>, Vec<_>) = pads.into_iter().unzip();
    let fill = node.builder().scalar(node.float("pad_value|value", 0.0)?, node.input(0)?.dtype());
    pad(node, mode, &chain(before, after).collect_vec(), Some(fill), Some(axes))
}

/// With no `lengths` the parts are equal. One length may be -1, for the rest.
fn split<'b>(node: &Node<'_, 'b>, mut lengths: Vec<Dim>, axis_position: usize) -> Many<'b> {
    let (x, count) = (node.input(0)?, node.operation.results.len());
    let axis = node.axis_at(axis_position, x.rank())?;
    if lengths.is_empty() {
        lengths = vec![x.count(&[axis]).floor_div(count.max(1)); count];
    }
    ensure!(lengths.len() == count, "{count} results cannot have the lengths {lengths:?}");
    if let Some(rest) = lengths.iter().position(|it| it.is(-1)) {
        lengths[rest] = x.count(&[axis]) - lengths.iter().sum::<Dim>() - 1;
    }
    x.split(axis, &lengths)
}

fn unstack<'b>(node: &Node<'_, 'b>) -> Many<'b> {
    let x = node.input(0)?;
    let axis = node.axis("axis", 0, x.rank())?;
    let parts = x.split(axis, &vec![1.into(); node.operation.results.len()])?;
    Ok(parts.into_iter().map(|part| part.squeeze(&[axis])).collect())
}
