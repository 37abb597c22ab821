//! Convolutions, pools and resizing.

use gradfuse_ir::{Dim, Result, Scalar, ensure};
use itertools::Itertools;

use super::{Entry, Results, op};
use crate::node::Kind::{Flag, Float, Int, Ints, Text};
use crate::node::{Kind, Node, Setting};

pub(super) const OPS: &[Entry] = &[
    op("AveragePool", 1, |node| {
        node.composite("average_pool", 1, &pooling(node, ("count_include_pad", Flag))?)
    }),
    op("Conv", 1, |node| node.composite("conv", 3, &filtering(node)?)),
    op("ConvTranspose", 1, conv_transpose),
    op("MaxPool", 1, max_pool),
    op("Resize", 10, upsample),
    op("Resize", 11, resize),
    op("Upsample", 9, upsample),
];

const SLIDING: [(&str, Kind); 4] =
    [("strides", Ints), ("dilations", Ints), ("pads", Ints), ("auto_pad", Text)];

fn filtering(node: &Node) -> Result<Vec<Setting>> {
    let w = node.input(1)?.ty();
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
    let mut settings = filtering(node)?;
    settings.extend(node.settings(&[("output_padding", Ints)])?);
    if let Some(shape) = node.ints("output_shape")? {
        // Some files list the batch and the channels too.
        let leading = if shape.len() == node.input(0)?.rank() { 2 } else { 0 };
        settings.push(("output_shape", shape.into_iter().skip(leading).collect_vec().into()));
    }
    node.composite("conv_transpose", 3, &settings)
}

fn pooling(node: &Node, own: (&'static str, Kind)) -> Result<Vec<Setting>> {
    node.settings(&[&SLIDING[..], &[("kernel_shape", Ints), ("ceil_mode", Flag), own]].concat())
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
