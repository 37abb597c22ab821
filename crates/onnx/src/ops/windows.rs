//! Convolutions, pools and resizing.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::indexing::resolved;
use gradfuse_import::ops::scatter::{Reduction, scatter};
use gradfuse_ir::{Dim, Result, Scalar, Slide, Tracer, Window, ensure, invalid};
use itertools::{Itertools, chain, izip};

use super::{Entry, Results, flattened, op};
use crate::node::Kind::{Flag, Float, Int, Ints, Text};
use crate::node::{Kind, Node, Setting};

pub(super) const OPS: &[Entry] = &[
    op("AveragePool", 1, |node| Ok(vec![average_pool(node, node.input(0)?)?])),
    op("CausalConvWithState", 27, causal_conv),
    op("Col2Im", 18, columns_to_image),
    op("Conv", 1, |node| node.composite("conv", 3, &filtering(node, 1)?)),
    op("ConvTranspose", 1, conv_transpose),
    op("GlobalLpPool", 2, |node| lp_pool(node, |x| Ok(x.sum(&(2..x.rank()).collect_vec())))),
    op("LpPool", 2, |node| {
        let mut settings = node
            .settings(&[&SLIDING[..], &[("kernel_shape", Ints), ("ceil_mode", Flag)]].concat())?;
        settings.push(("count_include_pad", true.into()));
        let taps: f64 = node.required_ints("kernel_shape")?.iter().map(|&it| it as f64).product();
        lp_pool(node, |x| {
            Ok(node.builder().composite("average_pool", &[Some(x)], &settings)?[0] * taps)
        })
    }),
    op("MaxPool", 1, max_pool),
    op("MaxUnpool", 9, unpool),
    op("Resize", 10, upsample),
    op("Resize", 11, resize),
    op("Upsample", 9, upsample),
];

const SLIDING: [(&str, Kind); 4] =
    [("strides", Ints), ("dilations", Ints), ("pads", Ints), ("auto_pad", Text)];

/// The settings of a convolution whose weights are the input at `weights`.
pub(super) fn filtering(node: &Node, weights: usize) -> Result<Vec<Setting>> {
    let w = node.input(weights)?.ty();
    if let Some(stated) = node.ints("kernel_shape")? {
        let reason = format!("`kernel_shape` is {stated:?}, but the weights are {w}");
        ensure!(stated.len() + 2 == w.rank(), "{reason}");
        for (own, &stated) in w.shape[2..].iter().zip(&stated) {
            node.builder().require(own, &stated.into(), &reason)?;
        }
    }
    node.settings(&[&SLIDING[..], &[("group", Int)]].concat())
}

fn conv_transpose<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let mut settings = filtering(node, 1)?;
    settings.extend(node.settings(&[("output_padding", Ints)])?);
    if let Some(shape) = node.ints("output_shape")? {
        // Some files list the batch and the channels too.
        let leading = if shape.len() == node.input(0)?.rank() { 2 } else { 0 };
        settings.push(("output_shape", shape.into_iter().skip(leading).collect_vec().into()));
    }
    node.composite("conv_transpose", 3, &settings)
}

/// A depthwise convolution that carries its history from one chunk to the next.
fn causal_conv<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, w, dilation) = (node.input(0)?, node.input(1)?, node.int("dilation")?.unwrap_or(1));
    ensure!(x.rank() == 3 && w.rank() == 3, "expected rank 3, got {} and {}", x.ty(), w.ty());
    let (length, history) = (x.count(&[2]), (w.count(&[2]) - 1) * dilation);
    let whole = match node.optional_input(3)? {
        Some(past) => {
            let past = past
                .conform(&[x.count(&[0]), x.count(&[1]), history.clone()], "the state must fit")?;
            node.builder().concat(&[past, x], 2)?
        }
        None => x.pad_axis(2, Window::contiguous(&history, &history + &length), 0.0),
    };
    let slide =
        Slide { axis: 2, length: &history + &length, size: w.count(&[2]), step: 1, dilation };
    let w =
        w.conform(&[x.count(&[1]), 1.into(), w.count(&[2])], "each channel must have one filter")?;
    let y = whole.unfold(vec![slide]).contract(w.squeeze(&[1]), "nctk,ck->nct".parse()?);
    let y = node.optional_input(2)?.map_or(y, |bias| y + bias.unsqueeze(&[1]));
    let y = match &*node.text("activation", "none")?.to_lowercase() {
        "none" => y,
        "silu" | "swish" => y * y.sigmoid(),
        other => return Err(invalid!("`activation` must be none, silu or swish, got {other:?}")),
    };
    Ok(vec![y, whole.slice_axis(2, Window::contiguous(length, history))])
}

/// For each of `rank` axes: its stride, and its pads before and after.
fn strides_and_pads(node: &Node, rank: usize) -> Result<Vec<(i64, i64, i64)>> {
    let strides = node.ints("strides")?.unwrap_or(vec![1; rank]);
    let pads = node.ints("pads")?.unwrap_or(vec![0; 2 * rank]);
    ensure!(
        strides.len() == rank && pads.len() == 2 * rank,
        "{rank} axes cannot have the strides {strides:?} and the pads {pads:?}"
    );
    Ok(izip!(strides, pads.clone(), pads[rank..].to_vec()).collect())
}

fn columns_to_image<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, image, block) = (node.input(0)?, node.list(1)?, node.list(2)?);
    let (rank, dilations) = (image.len(), node.ints("dilations")?.unwrap_or(vec![1; image.len()]));
    ensure!(
        x.rank() == 3 && block.len() == rank && dilations.len() == rank,
        "{} does not fit {image:?} and {block:?}",
        x.ty()
    );
    let (mut slides, mut kept) = (Vec::new(), Vec::new());
    for (axis, length, size, dilation, (step, before, after)) in
        izip!(2.., image, block, dilations, strides_and_pads(node, rank)?)
    {
        slides.push(Slide {
            axis,
            length: Dim::from(length) + before + after,
            size: size.into(),
            step,
            dilation,
        });
        kept.push((axis, Window::contiguous(before, length)));
    }
    let sizes = slides.iter().map(|slide| slide.size.clone()).collect_vec();
    let leading = [x.count(&[0]), x.count(&[1]).floor_div(sizes.iter().product::<Dim>())];
    let columns = x.reshape(&chain!(leading, sizes, slides.iter().map(Slide::count)).collect_vec());
    let windows =
        columns.transpose(&chain!(0..2, 2 + rank..2 + 2 * rank, 2..2 + rank).collect_vec());
    Ok(vec![
        kept.into_iter()
            .fold(windows.overlap_add(slides), |y, (axis, window)| y.slice_axis(axis, window)),
    ])
}

fn unpool<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, sizes) = (node.input(0)?, node.required_ints("kernel_shape")?);
    ensure!(x.rank() == 2 + sizes.len(), "{} cannot have the windows {sizes:?}", x.ty());
    let mut shape = x.shape();
    for (length, &size, (stride, before, after)) in
        izip!(&mut shape[2..], &sizes, strides_and_pads(node, sizes.len())?)
    {
        *length = (&*length - 1) * stride + size - before - after;
    }
    let shape = if node.has_input(2) { node.lengths_at(2)? } else { shape };
    let zeros = flattened(node.builder().scalar(0, x.dtype()).broadcast(&shape));
    let indices = node.input(1)?.conform(&x.shape(), "each element must have one index")?;
    let indices = resolved(node, flattened(indices), &zeros.count(&[0]))?;
    Ok(vec![scatter(zeros, flattened(x), indices, 0, Reduction::Replace)?.reshape(&shape)])
}

/// The `p`-norm, given how to sum each window.
fn lp_pool<'b>(
    node: &Node<'_, 'b>,
    sums: impl Fn(Tracer<'b>) -> Result<Tracer<'b>>,
) -> Results<'b> {
    let p = node.int("p")?.unwrap_or(2) as f64;
    ensure!(p > 0.0, "`p` must be positive, got {p}");
    Ok(vec![sums(node.input(0)?.abs().pow(p))?.pow(1.0 / p)])
}

fn pooling(node: &Node, own: (&'static str, Kind)) -> Result<Vec<Setting>> {
    node.settings(&[&SLIDING[..], &[("kernel_shape", Ints), ("ceil_mode", Flag), own]].concat())
}

pub(super) fn average_pool<'b>(node: &Node<'_, 'b>, x: Tracer<'b>) -> Result<Tracer<'b>> {
    let settings = pooling(node, ("count_include_pad", Flag))?;
    Ok(node.builder().composite("average_pool", &[Some(x)], &settings)?[0])
}

fn max_pool<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let mut settings = pooling(node, ("storage_order", Int))?;
    settings.extend((node.output_count() > 1).then(|| ("indices", true.into())));
    node.composite("max_pool", 1, &settings)
}

/// Before opset 11 the corners of the first elements are aligned, and the nearest element is the
/// one below where an axis grows and the one above where it shrinks.
fn upsample<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (mut x, mode, scales) = (node.input(0)?, node.text("mode", "nearest")?, node.numbers(1)?);
    for (rule, shrinks) in [("ceil", true), ("floor", false)] {
        let scales = scales.iter().map(|scale| scale.as_f64());
        let own = scales.map(|scale| if (scale < 1.0) == shrinks { scale } else { 1.0 });
        let settings = [
            ("scales", own.collect_vec().into()),
            ("mode", mode.clone().into()),
            ("coordinate_transformation_mode", "asymmetric".to_owned().into()),
            ("nearest_mode", rule.to_owned().into()),
        ];
        x = node.builder().composite("resize", &[Some(x)], &settings)?[0];
    }
    Ok(vec![x])
}

/// An empty `roi`, `scales` or `sizes` is one that is left out.
fn resize<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    const COORDINATES: &str = "coordinate_transformation_mode";
    let mut settings = node.settings(&[
        ("antialias", Flag),
        ("axes", Ints),
        (COORDINATES, Text),
        ("cubic_coeff_a", Float),
        ("exclude_outside", Flag),
        ("extrapolation_value", Float),
        ("keep_aspect_ratio_policy", Text),
        ("mode", Text),
        ("nearest_mode", Text),
    ])?;
    let crops = node.text(COORDINATES, "")?.eq_ignore_ascii_case("tf_crop_and_resize");
    for (position, name, is_read) in [(1, "roi", crops), (2, "scales", true)] {
        if node.has_input(position) && is_read {
            let numbers = node.numbers(position)?.into_iter().map(Scalar::as_f64).collect_vec();
            settings.extend((!numbers.is_empty()).then(|| (name, numbers.into())));
        }
    }
    let sizes: Option<Vec<Dim>> = node.optional_dims(3)?.filter(|sizes| !sizes.is_empty());
    settings.extend(sizes.map(|sizes| ("sizes", sizes.into())));
    node.composite("resize", 1, &settings)
}
