//! Convolutions and pools.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::{along, positions};
use gradfuse_ir::{
    Attribute, DType, Dim, ReduceOp, Result, Slide, Tracer, Window, ensure, invalid,
};
use itertools::{Itertools, chain, izip};

use super::{Line, One, apply, channels_first, op, unsupported};
use crate::node::Node;

pub(super) const OPS: &[Line] = &[
    op("conv2d(Input, Filter, Bias) -> Output", conv),
    op("conv3d(Input, Filter) -> Output", conv),
    op("depthwise_conv2d(Input, Filter, Bias) -> Output", conv),
    op("conv2d_transpose(Input, Filter, output_size) -> Output", conv_transpose),
    op("conv3d_transpose(Input, Filter, output_size) -> Output", conv_transpose),
    op("depthwise_conv2d_transpose(Input, Filter, output_size) -> Output", conv_transpose),
    op("pool2d(X, kernel_size|ksize)", pool),
    op("pool3d(X, kernel_size|ksize)", pool),
    op("max_pool2d_with_index(X, kernel_size|ksize)", pool),
    op("unfold -> Y", unfold),
];

/// The padding before and after each of so many axes. `None` if it keeps the length over the stride.
fn pads(node: &Node, rank: usize) -> Result<Option<Vec<(i64, i64)>>> {
    let given = node.ints("paddings")?;
    Ok(match node.text("padding_algorithm", "EXPLICIT")? {
        "SAME" => None,
        "VALID" => Some(vec![(0, 0); rank]),
        _ if given.len() == rank => Some(given.into_iter().map(|it| (it, it)).collect()),
        _ if given.len() == 2 * rank => Some(given.into_iter().tuples().collect()),
        _ => return Err(invalid!("{rank} axes cannot have the paddings {given:?}")),
    })
}

fn padding(pads: Option<Vec<(i64, i64)>>) -> (&'static str, Attribute) {
    let Some(pads) = pads else { return ("auto_pad", "SAME_UPPER".into()) };
    let (before, after): (Vec<_>, Vec<_>) = pads.into_iter().unzip();
    ("pads", [before, after].concat().into())
}

/// An attribute with an entry for each axis, which is `default` if the list is empty.
fn per_axis(node: &Node, key: &str, rank: usize, default: i64) -> Result<Vec<i64>> {
    let given = Some(node.ints(key)?).filter(|it| !it.is_empty()).unwrap_or(vec![default; rank]);
    ensure!(given.len() == rank, "{rank} axes cannot have the {key} {given:?}");
    Ok(given)
}

fn filtering(node: &Node, rank: usize) -> Result<Vec<(&'static str, Attribute)>> {
    let pads = pads(node, rank)?;
    // With SAME, Paddle ignores the dilations.
    let dilations =
        if pads.is_some() { per_axis(node, "dilations", rank, 1)? } else { vec![1; rank] };
    Ok(vec![
        ("strides", per_axis(node, "strides", rank, 1)?.into()),
        ("dilations", dilations.into()),
        ("group", node.int("groups", 1)?.into()),
        padding(pads),
    ])
}

fn conv<'b>(node: &Node<'_, 'b>) -> One<'b> {
    channels_first(node, |x| {
        let operands = [Some(x), Some(node.input(1)?), node.optional_input(2)?];
        Ok(node.builder().composite("conv", &operands, &filtering(node, x.rank() - 2)?)?[0])
    })
}

fn conv_transpose<'b>(node: &Node<'_, 'b>) -> One<'b> {
    channels_first(node, |x| {
        let (rank, operands) = (x.rank() - 2, [Some(x), Some(node.input(1)?)]);
        if pads(node, rank)?.is_none() {
            return Err(unsupported("the padding SAME"));
        }
        let padded = |extra: Attribute| {
            let settings = chain(filtering(node, rank)?, [("output_padding", extra)]).collect_vec();
            Ok(node.builder().composite("conv_transpose", &operands, &settings)?[0])
        };
        let Some(sizes) = node.optional_dims(2)?.filter(|it| !it.is_empty()) else {
            return padded(per_axis(node, "output_padding", rank, 0)?.into());
        };
        let least = padded(vec![0; rank].into())?.shape().split_off(2);
        ensure!(sizes.len() == rank, "{rank} axes cannot have the output size {sizes:?}");
        padded(izip!(sizes, least).map(|(size, least)| size - least).collect_vec().into())
    })
}

fn pool<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let is_max = match node.text("pooling_type", "max")? {
        "max" => true,
        "avg" => false,
        other => return Err(unsupported(format!("the pooling type {other:?}"))),
    };
    channels_first(node, |x| {
        let (sizes, axes) = (node.list(1)?, (2..x.rank() as i64).collect_vec());
        let is_adaptive = node.flag("adaptive", false)?;
        if node.flag("global_pooling", false)? || is_adaptive && sizes.iter().all(|&it| it == 1) {
            let settings = [("axes", axes.into()), ("keep_dims", true.into())];
            return apply(if is_max { "amax" } else { "mean" }, x, &settings);
        }
        let fits =
            sizes.len() == axes.len() && sizes.iter().all(|it| (1..=i32::MAX.into()).contains(it));
        ensure!(fits, "{} cannot have the windows {sizes:?}", x.ty());
        match is_adaptive {
            true => {
                izip!(2.., sizes).try_fold(x, |x, (axis, count)| adaptive(x, axis, count, is_max))
            }
            false => sliding_pool(node, x, sizes, is_max),
        }
    })
}

fn sliding_pool<'b>(node: &Node<'_, 'b>, x: Tracer<'b>, sizes: Vec<i64>, is_max: bool) -> One<'b> {
    let (strides, mut pads) =
        (per_axis(node, "strides", sizes.len(), 1)?, pads(node, sizes.len())?);
    let counts_padding = !is_max && !node.flag("exclusive", true)?;
    let rounds_up = node.flag("ceil_mode", false)?;
    let mut settings =
        vec![("kernel_shape", sizes.clone().into()), ("strides", strides.clone().into())];
    if counts_padding {
        settings.extend([("count_include_pad", true.into()), ("ceil_mode", rounds_up.into())]);
    } else {
        for ((before, after), length, size, stride) in
            izip!(pads.iter_mut().flatten(), x.shape().split_off(2), sizes, strides)
        {
            // Paddle's count of windows rounds towards 0, so one may be longer than its axis.
            let padded =
                length.as_constant().map(|it| it.saturating_add(*before).saturating_add(*after));
            let lack = padded.map_or(0, |it| size.saturating_sub(it));
            let extra = if rounds_up {
                stride.saturating_sub(1)
            } else if lack < stride {
                lack.max(0)
            } else {
                0
            };
            *after = after.saturating_add(extra);
        }
    }
    settings.push(padding(pads));
    apply(if is_max { "max_pool" } else { "average_pool" }, x, &settings)
}

/// im2col: from `[N, C, H, W]` to `[N, C * taps, windows]`.
fn unfold<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let (mut x, pads) = (node.input(0)?, node.ints("paddings")?);
    let fit = pads.len() == 4 && pads.iter().all(|it| (0..=i32::MAX.into()).contains(it));
    ensure!(x.rank() == 4 && fit, "{} cannot have the paddings {pads:?}", x.ty());
    let [sizes, steps, dilations] =
        ["kernel_sizes", "strides", "dilations"].map(|key| per_axis(node, key, 2, 1));
    let mut slides = Vec::new();
    for (axis, size, step, dilation) in izip!(2.., sizes?, steps?, dilations?) {
        let (own, before) = (x.count(&[axis]), pads[axis - 2]);
        let length = own + before + pads[axis];
        x = x.pad_axis(axis, Window::contiguous(before, &length), 0);
        slides.push(Slide { axis, length, size: size.into(), step, dilation });
    }
    let windows = x.unfold(slides);
    node.builder().status()?;
    let shape = [&[0][..], &[1, 4, 5], &[2, 3]].map(|axes| windows.count(axes));
    Ok(windows.transpose(&[0, 1, 4, 5, 2, 3]).reshape(&shape))
}

/// Pools one axis to `count` elements. Window `i` has those from `i * length / count`, rounded down,
/// to `(i + 1) * length / count`, rounded up.
fn adaptive(x: Tracer, axis: usize, count: i64, is_max: bool) -> One {
    let (length, spread) = (x.count(&[axis]), x.unsqueeze(&[axis]));
    let (windows, is_inside) = match length.exact_div(&Dim::from(count)) {
        Some(size) => {
            let shape = x.shape();
            (x.reshape(&[&shape[..axis], &[count.into(), size], &shape[axis + 1..]].concat()), None)
        }
        None => {
            x.builder().status()?;
            let start = along(x.builder().iota(count, DType::I64), axis, spread.rank()) * &length;
            let own = positions(spread, axis + 1) * count;
            (spread, Some((own + count).gt(start) & own.lt(start + &length)))
        }
    };
    let (taps, fill) = ([axis + 1], if is_max { f64::NEG_INFINITY } else { 0.0 });
    let windows = is_inside.map_or(windows, |it| windows.where_true(it, fill));
    x.builder().status()?;
    let size = is_inside.map_or(x.builder().dim(windows.count(&taps), x.dtype()), |it| {
        it.cast(x.dtype()).sum(&taps)
    });
    Ok(if is_max { windows.reduce(ReduceOp::Max, &taps) } else { windows.sum(&taps) / size }
        .squeeze(&taps))
}
