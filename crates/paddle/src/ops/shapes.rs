//! Ops that rearrange or repeat all the elements.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::shapes::{depth_to_space, expand, reshape, space_to_depth, tile};
use gradfuse_import::ops::slices::{concat, slice};
use gradfuse_import::ops::{along, composite, distinct_axes, flattened};
use gradfuse_ir::{DType, Dim, Tracer, ensure, resolve_axis};
use itertools::{Itertools, izip};

use super::{Line, One, channels_first, op};
use crate::node::Node;
use crate::program::check_rank;

pub(super) const OPS: &[Line] = &[
    op("channel_shuffle", |node| channels_first(node, |x| shuffle(x, node.int("groups", 1)?))),
    op("shuffle_channel", |node| channels_first(node, |x| shuffle(x, node.int("group", 1)?))),
    op("expand = expand_v2(X, Shape|expand_shapes_tensor|shape)", |node| {
        expand_to(node, node.dims(1)?)
    }),
    op("expand_as = expand_as_v2(X, Y)", |node| match node.optional_input(1)? {
        Some(like) => expand_to(node, like.shape()),
        None => expand_to(node, node.ints("target_shape")?.into_iter().map(Dim::from).collect()),
    }),
    op("= expand(X, ExpandTimes|expand_times_tensor|expand_times)", repeat),
    op("flatten = flatten_contiguous_range", |node| {
        let x = node.input(0)?;
        let mut shape = x.with_rank(1).shape();
        let first = node.axis("start_axis", 1, shape.len())?;
        let last = node.axis("stop_axis", 1, shape.len())?;
        ensure!(first <= last, "it cannot join the axes from {first} to {last}");
        let joined = shape.drain(first..=last).product();
        shape.insert(first, joined);
        Ok(x.reshape(&shape))
    }),
    op("= flatten2", |node| {
        let x = node.input(0)?;
        let (shape, axis) = (x.shape(), node.axis("axis", 1, x.rank() + 1)?);
        Ok(x.reshape(&[shape[..axis].iter().product(), shape[axis..].iter().product()]))
    }),
    op("flip", |node| {
        let axes = node.ints("axis")?;
        let bounds = [-1, i64::MIN].map(|bound| vec![Dim::from(bound); axes.len()]);
        slice(node, node.input(0)?, bounds, Some(axes.clone()), Some(vec![-1; axes.len()]))
    }),
    op("pixel_shuffle", |node| {
        channels_first(node, |x| depth_to_space(x, node.int("upscale_factor", 1)?, false))
    }),
    op("pixel_unshuffle", |node| {
        channels_first(node, |x| space_to_depth(x, node.int("downscale_factor", 1)?, false))
    }),
    op("repeat_interleave(X, Repeats|repeats)", |node| {
        let x = node.input(0)?;
        let (axis, mut shape) = (node.axis("axis|dim", 0, x.rank())?, x.shape());
        let mut counts = vec![Dim::from(1); x.rank() + 1];
        counts[axis + 1] = node.length(1)?;
        shape[axis] = &shape[axis] * &counts[axis + 1];
        Ok(tile(x.unsqueeze(&[axis + 1]), &counts)?.reshape(&shape))
    }),
    op("reshape = reshape2(X, ShapeTensor|Shape|shape)", |node| reshape(node, true)),
    op("roll(X, ShiftsTensor|shifts)", roll),
    op("squeeze = squeeze2(X, axes)", squeeze),
    op("stack(X) -> Y", |node| {
        let (parts, axis) = (node.tensors(0)?, node.int("axis", 0)?);
        let parts: Vec<_> = parts.into_iter().map(|x| unsqueezed(x, axis)).try_collect()?;
        concat(&parts, axis)
    }),
    op("tile(X, RepeatTimes|repeat_times_tensor|repeat_times)", repeat),
    op("transpose = transpose2", |node| {
        let x = node.input(0)?;
        Ok(x.transpose(&distinct_axes(&node.ints("perm|axis")?, x.rank())?))
    }),
    op("unsqueeze = unsqueeze2(X, AxesTensor|AxesTensorList|axes)", |node| {
        node.list(1)?.into_iter().try_fold(node.input(0)?, unsqueezed)
    }),
];

fn unsqueezed(x: Tracer, axis: i64) -> One {
    Ok(x.unsqueeze(&[resolve_axis(axis, x.rank() + 1)?]))
}

fn shuffle(x: Tracer, groups: i64) -> One {
    ensure!(groups > 0, "the groups must be positive, got {groups}");
    let (shape, rest) = (x.shape(), x.count(&(2..x.rank()).collect_vec()));
    let grouped = x.reshape(&[shape[0].clone(), groups.into(), shape[1].floor_div(groups), rest]);
    Ok(grouped.transpose(&[0, 2, 1, 3]).reshape(&shape))
}

/// A length of -1 keeps the operand's own.
fn expand_to<'b>(node: &Node<'_, 'b>, shape: Vec<Dim>) -> One<'b> {
    check_rank(shape.len())?;
    let length = |it: &Dim| if it.is(-1) { Ok(1.into()) } else { node.plain_length(it) };
    expand(node, node.input(0)?, shape.iter().map(length).try_collect()?)
}

fn repeat<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let (x, counts) = (node.input(0)?, node.lengths_at(1)?);
    let ones = vec![Dim::from(1); x.rank().saturating_sub(counts.len())];
    tile(x.with_rank(counts.len()), &[ones, counts].concat())
}

/// With no axes, it rolls all the elements as one vector.
fn roll<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let (given, shifts, axes) = (node.input(0)?, node.dims(1)?, node.ints("axis")?);
    let (mut x, axes) = if axes.is_empty() { (flattened(given), vec![0]) } else { (given, axes) };
    ensure!(axes.len() == shifts.len(), "the axes {axes:?} cannot have the shifts {shifts:?}");
    for (axis, shift) in izip!(axes, shifts) {
        let (builder, axis) = (node.builder(), resolve_axis(axis, x.rank())?);
        let length = x.count(&[axis]);
        let moved = builder.iota(&length, DType::I64) - &shift;
        let sources = composite("mod", &[moved, builder.dim(length, DType::I64)])?;
        x = x.gather(along(sources, axis, x.rank()), axis);
    }
    Ok(x.reshape(&given.shape()))
}

/// An axis whose length is not 1 stays. With no axes, all are tried.
fn squeeze<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let (x, given) = (node.input(0)?, node.optional_list(1)?.unwrap_or_default());
    let (asker, mut ones) = (node.asker(), Vec::new());
    let named: Vec<_> = given.iter().map(|&it| resolve_axis(it, x.rank().max(1))).try_collect()?;
    for (axis, length) in x.shape().iter().enumerate() {
        let is_one = match named.is_empty() {
            true => asker.branch_on(length, 1)?,
            false => named.contains(&axis) && asker.are_equal(length, &1.into())?,
        };
        ones.extend(is_one.then_some(axis));
    }
    Ok(x.squeeze(&ones))
}
