//! Interpolation.

use gradfuse_import::SourceNode;
use gradfuse_ir::{Attribute, Dim, Result, Scalar};
use itertools::Itertools;

use super::{Line, One, apply, channels_first, op, unsupported};
use crate::node::Node;

pub(super) const OPS: &[Line] = &[
    op("bicubic_interp = bicubic_interp_v2(X, OutSize, SizeTensor, Scale)", |node| {
        resize(node, "cubic")
    }),
    op("bilinear_interp = bilinear_interp_v2(X, OutSize, SizeTensor, Scale)", |node| {
        resize(node, "linear")
    }),
    op("linear_interp = linear_interp_v2(X, OutSize, SizeTensor, Scale)", |node| {
        resize(node, "linear")
    }),
    op("nearest_interp = nearest_interp_v2(X, OutSize, SizeTensor, Scale)", |node| {
        resize(node, "nearest")
    }),
    op("trilinear_interp = trilinear_interp_v2(X, OutSize, SizeTensor, Scale)", |node| {
        resize(node, "linear")
    }),
    op("= bilinear_interp(X, OutSize, SizeTensor, Scale)", |node| first_version(node, "linear")),
    op("= nearest_interp(X, OutSize, SizeTensor, Scale)", |node| first_version(node, "nearest")),
];

/// It samples by the ratio of the lengths, which only a whole scale equals.
fn first_version<'b>(node: &Node<'_, 'b>, mode: &str) -> One<'b> {
    match scales(node)?.into_iter().find(|scale| scale.fract() != 0.0) {
        Some(scale) => Err(unsupported(format!("the scale {scale}, which is not whole,"))),
        None => resize(node, mode),
    }
}

fn scales(node: &Node) -> Result<Vec<f64>> {
    let given = if node.has_input(3) { node.numbers(3)? } else { node.several("scale")? };
    Ok(given.into_iter().map(Scalar::as_f64).filter(|&it| it > 0.0).collect())
}

fn resize<'b>(node: &Node<'_, 'b>, mode: &str) -> One<'b> {
    let aligns_corners = node.flag("align_corners", true)?;
    let coordinates = match mode {
        _ if aligns_corners => "align_corners",
        "nearest" => "asymmetric",
        "linear" if node.int("align_mode", 1)? == 1 => "asymmetric",
        _ => "pytorch_half_pixel",
    };
    channels_first(node, |x| {
        let settings = [
            target(node, x.rank() - 2)?,
            ("axes", (2..x.rank() as i64).collect_vec().into()),
            ("mode", mode.into()),
            ("coordinate_transformation_mode", coordinates.into()),
            ("nearest_mode", if aligns_corners { "round_prefer_ceil" } else { "floor" }.into()),
        ];
        apply("resize", x, &settings)
    })
}

/// The new lengths of so many axes, or their scales.
fn target(node: &Node, count: usize) -> Result<(&'static str, Attribute)> {
    if let Some(position) = [2, 1].into_iter().find(|&it| node.has_input(it)) {
        return Ok(("sizes", node.lengths_at(position)?.into()));
    }
    Ok(match &scales(node)?[..] {
        [] => {
            let keys = ["out_d", "out_h", "out_w"].into_iter().skip(3usize.saturating_sub(count));
            let sizes: Vec<_> = keys.map(|key| node.int(key, 0).map(Dim::from)).try_collect()?;
            ("sizes", sizes.into())
        }
        &[scale] => ("scales", vec![scale; count].into()),
        scales => ("scales", scales.to_vec().into()),
    })
}
