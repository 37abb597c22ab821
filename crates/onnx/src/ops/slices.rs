//! Ops that cut, join or pad along axes.

use gradfuse_ir::limits::MAX_ELEMENTS;
use gradfuse_ir::{DType, Dim, Result, Tracer, Window, ensure, invalid, resolve_axis};
use itertools::{Itertools, izip};

use super::{Entry, Results, along, composite, distinct_axes, op};
use crate::lengths::{Lengths, plainest, renamed};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("CenterCropPad", 18, centre),
    op("Concat", 4, concat),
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

fn concat<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let parts = node.all_inputs()?;
    let axis = resolve_axis(node.required_int("axis")?, parts[0].rank())?;
    let shapes = parts.iter().map(|part| part.shape()).collect_vec();
    let reason = || {
        let types = parts.iter().map(|part| part.ty()).unique().join(" and ");
        format!("{types} may differ only along axis {axis}")
    };
    ensure!(shapes.iter().map(Vec::len).all_equal(), "{}", reason());
    let common = (0..shapes[0].len()).filter_map(|at| plainest(shapes.iter().map(|it| &it[at])));
    let mut wanted = common.cloned().collect_vec();
    let mut kept = Vec::new();
    for (&part, shape) in parts.iter().zip(&shapes) {
        wanted[axis] = shape[axis].clone();
        kept.push(renamed(part, &wanted, reason)?);
    }
    Ok(vec![if let [only] = kept[..] { only } else { node.builder().concat(&kept, axis)? }])
}

fn slice<'b>(
    node: &Node<'_, 'b>,
    [starts, ends]: [Vec<Dim>; 2],
    axes: Option<Vec<i64>>,
    steps: Option<Vec<i64>>,
) -> Results<'b> {
    let x = node.input(0)?;
    let axes = axes.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = steps.unwrap_or_else(|| vec![1; starts.len()]);
    if let Some(windows) = plain_windows(node.lengths(), x, [&starts, &ends], &axes, &steps) {
        return Ok(vec![x.slice(windows)]);
    }
    let settings = [
        ("starts", starts.into()),
        ("ends", ends.into()),
        ("steps", steps.into()),
        ("axes", axes.into()),
    ];
    node.composite("strided_slice", 1, &settings)
}

/// The windows of a slice in steps of 1 whose bounds have known signs. What is known of the other
/// lengths often drops a `min` or a `max` here that `strided_slice` would keep.
fn plain_windows(
    lengths: &Lengths,
    x: Tracer,
    [starts, ends]: [&[Dim]; 2],
    axes: &[i64],
    steps: &[i64],
) -> Option<Vec<Window>> {
    let is_plain = [starts.len(), ends.len(), axes.len(), steps.len()].iter().all_equal()
        && steps.iter().all(|&step| step == 1);
    let (shape, axes) = (x.shape(), distinct_axes(axes, x.rank()).ok().filter(|_| is_plain)?);
    let mut windows = shape.iter().map(|length| Window::contiguous(0, length)).collect_vec();
    for (axis, start, end) in izip!(axes, starts, ends) {
        let (zero, length) = (Dim::from(0), &shape[axis]);
        let resolve = |bound: &Dim| match bound.as_constant() {
            Some(fixed) if fixed >= MAX_ELEMENTS => Some(length.clone()),
            Some(fixed) if fixed == 0 || fixed <= -MAX_ELEMENTS => Some(zero.clone()),
            _ if lengths.is_nonnegative(bound) => Some(lengths.least(bound, length)),
            _ if lengths.is_nonnegative(&(-bound.clone() - 1)) => {
                Some(lengths.greatest(&(length + bound), &zero))
            }
            _ => None,
        };
        let (first, past) = (resolve(start)?, resolve(end)?);
        let count = match start.as_constant() {
            Some(back @ ..0) if past == *length && first != zero => {
                lengths.least(length, &back.saturating_neg().into())
            }
            _ => lengths.greatest(&(past - &first), &zero),
        };
        windows[axis] = Window::contiguous(if count.is(0) { zero } else { first }, count);
    }
    Some(windows)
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

/// Negative pads crop, and do so first.
fn pad<'b>(
    node: &Node<'_, 'b>,
    pads: &[Dim],
    fill: Option<Tracer<'b>>,
    axes: Option<Vec<i64>>,
) -> Results<'b> {
    let (x, mode) = (node.input(0)?, node.text("mode", "constant")?.to_lowercase());
    let axes = axes.map_or(Ok((0..x.rank()).collect()), |axes| distinct_axes(&axes, x.rank()))?;
    ensure!(pads.len() == 2 * axes.len(), "{} axes cannot have the pads {pads:?}", axes.len());
    let whole = x.shape().into_iter().map(|length| Window::contiguous(0, length)).collect_vec();
    let (mut kept, mut placed) = (whole.clone(), whole.clone());
    for (&axis, before, after) in izip!(&axes, pads, &pads[axes.len()..]) {
        let cut = |pad: &Dim| node.lengths().greatest(&-pad.clone(), &0.into());
        let length = &whole[axis].length;
        let (left, total) = (length - cut(before) - cut(after), length + before + after);
        // A crop may reach past the elements, into the padding of the other side.
        let left = if left == total { left } else { node.lengths().greatest(&left, &0.into()) };
        kept[axis] = Window::contiguous(cut(before), left);
        placed[axis] = Window::contiguous(before + cut(before), total);
    }
    let mut x = x.slice(kept);
    node.builder().status()?;
    if mode == "constant" {
        let fill = fill.map_or_else(|| node.builder().scalar(0, x.dtype()), |it| it.reshape(&[]));
        return Ok(vec![x.pad(placed, fill)]);
    }
    for axis in axes {
        if !placed[axis].is_whole(&x.shape()[axis]) {
            x = extended(x, axis, &placed[axis], &mode)?;
        }
    }
    Ok(vec![x])
}

/// Pads one axis with its own elements.
fn extended<'b>(x: Tracer<'b>, axis: usize, window: &Window, mode: &str) -> Result<Tracer<'b>> {
    let (builder, length) = (x.builder(), &x.shape()[axis]);
    let reason = format!("axis {axis} of {} must have elements to pad with", x.ty());
    builder.require(&length.least(1), &1.into(), reason)?;
    let at = builder.iota(&window.length, DType::I64) - &window.start;
    let wrapped = |period: Dim| composite("mod", &[at, builder.dim(period, DType::I64)]);
    let last = length - 1;
    let source = match mode {
        "edge" => at.max(0).min(&last),
        "wrap" => wrapped(length.clone())?,
        "reflect" => -(wrapped((&last * 2).greatest(1))? - &last).abs() + &last,
        _ => return Err(invalid!("`mode` must be constant, edge, reflect or wrap, got {mode:?}")),
    };
    let source = along(source, axis, x.rank());
    builder.status().map(|()| x.gather(source, axis))
}
