//! Ops that cut, join or pad along axes.

use gradfuse_ir::limits::MAX_ELEMENTS;
use gradfuse_ir::{DType, Dim, Result, Tracer, Window, ensure, invalid, resolve_axis};
use itertools::{Itertools, izip};

use super::{along, composite, distinct_axes};
use crate::SourceNode;
use crate::lengths::{Lengths, plainest, renamed};

pub fn concat<'b>(parts: &[Tracer<'b>], axis: i64) -> Result<Tracer<'b>> {
    let first = parts.first().ok_or_else(|| invalid!("there is nothing to join"))?;
    let axis = resolve_axis(axis, first.rank())?;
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
    if let [only] = kept[..] { Ok(only) } else { first.builder().concat(&kept, axis) }
}

pub fn slice<'b>(
    node: &dyn SourceNode<'b>,
    x: Tracer<'b>,
    [starts, ends]: [Vec<Dim>; 2],
    axes: Option<Vec<i64>>,
    steps: Option<Vec<i64>>,
) -> Result<Tracer<'b>> {
    let axes = axes.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = steps.unwrap_or_else(|| vec![1; starts.len()]);
    if let Some(windows) = plain_windows(node.lengths(), x, [&starts, &ends], &axes, &steps) {
        return Ok(x.slice(windows));
    }
    let settings = [
        ("starts", starts.into()),
        ("ends", ends.into()),
        ("steps", steps.into()),
        ("axes", axes.into()),
    ];
    Ok(node.builder().composite("strided_slice", &[Some(x)], &settings)?[0])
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

/// `pads` has those before each axis, and then those after. Negative ones crop, and do so first.
pub fn pad<'b>(
    node: &dyn SourceNode<'b>,
    mode: &str,
    pads: &[Dim],
    fill: Option<Tracer<'b>>,
    axes: Option<Vec<i64>>,
) -> Result<Tracer<'b>> {
    let x = node.input(0)?;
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
        return Ok(x.pad(placed, fill));
    }
    for axis in axes {
        if !placed[axis].is_whole(&x.shape()[axis]) {
            x = extended(x, axis, &placed[axis], mode)?;
        }
    }
    Ok(x)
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
