//! Fourier transforms, their windows, and the mel matrix.

use std::f64::consts::{LN_10, TAU};

use gradfuse_import::SourceNode;
use gradfuse_import::lengths::renamed;
use gradfuse_ir::{Attribute, DType, Dim, Result, Slide, Tracer, ensure, invalid, resolve_axis};

use super::{Entry, Results, flattened, op};
use crate::node::Node;
use crate::proto::DataType;
use crate::tensor::dtype;

pub(super) const OPS: &[Entry] = &[
    op("DFT", 17, |node| dft(node, node.int("axis")?.unwrap_or(1))),
    op("DFT", 20, |node| dft(node, if node.has_input(2) { node.number(2)?.as_i64() } else { -2 })),
    op("STFT", 17, stft),
    op("BlackmanWindow", 17, |node| window(node, &[0.42, -0.5, 0.08])),
    op("HammingWindow", 17, |node| window(node, &[25.0 / 46.0, -21.0 / 46.0])),
    op("HammingWindow", 29, |node| {
        window(node, &[node.float("alpha", 0.54)?, -node.float("beta", 0.46)?])
    }),
    op("HannWindow", 17, |node| window(node, &[0.5, -0.5])),
    op("MelWeightMatrix", 17, mel_matrix),
];

fn dft<'b>(node: &Node<'_, 'b>, axis: i64) -> Results<'b> {
    let (x, inverse, onesided) =
        (node.input(0)?, node.flag("inverse", false)?, node.flag("onesided", false)?);
    let own = x.count(&[resolve_axis(axis, x.rank())?]);
    let length = match node.has_input(1) {
        true => node.number(1)?.as_i64().into(),
        false if inverse && onesided => (own - 1) * 2,
        false => own,
    };
    Ok(vec![transformed(node, x, axis, &length, [inverse, onesided])?])
}

/// Each length is factored in its own way, and so takes a variant.
fn transformed<'b>(
    node: &Node<'_, 'b>,
    x: Tracer<'b>,
    axis: i64,
    length: &Dim,
    [inverse, onesided]: [bool; 2],
) -> Result<Tracer<'b>> {
    let (asker, mut shape) = (node.asker(), x.shape());
    if let Some(parts) = shape.last_mut() {
        *parts = asker.value(parts, Some(1), "the kind of signal")?.into();
    }
    let settings: [(_, Attribute); 4] = [
        ("axis", axis.into()),
        ("length", asker.value(length, None, "the transform")?.into()),
        ("inverse", inverse.into()),
        ("onesided", onesided.into()),
    ];
    Ok(node.builder().composite("dft", &[Some(asker.renamed(x, &shape)?)], &settings)?[0])
}

fn stft<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (signal, step, window) =
        (node.input(0)?, node.number(1)?.as_i64(), node.optional_input(2)?);
    // PyTorch's exporter leaves out the axis of parts.
    let signal = if signal.rank() == 2 { signal.unsqueeze(&[2]) } else { signal };
    ensure!(signal.rank() == 3, "expected [batch, samples, 1 or 2], got {}", signal.ty());
    let size = match node.has_input(3) {
        true => node.number(3)?.as_i64().into(),
        false => {
            window.ok_or_else(|| invalid!("it needs a window or a frame length"))?.ty().elements()
        }
    };
    let length = signal.count(&[1]);
    let reason = format!("{}: {} must hold a frame of {size}", node.place(), signal.ty());
    node.builder().require(&length, &length.greatest(&size), reason)?;
    let slide = Slide { axis: 1, length, size: size.clone(), step, dilation: 1 };
    let mut frames = signal.unfold(vec![slide]);
    if let Some(window) = window {
        let window = flattened(window);
        frames = frames
            * renamed(window, std::slice::from_ref(&size), || {
                "the window must fit a frame".into()
            })?;
    }
    node.builder().status()?;
    let onesided = node.flag("onesided", true)?;
    Ok(vec![transformed(node, frames.transpose(&[0, 1, 3, 2]), 2, &size, [false, onesided])?])
}

fn output_dtype(node: &Node) -> Result<DType> {
    dtype(node.int("output_datatype")?.unwrap_or(DataType::Float as i64))
}

/// A sum of cosines, of 0, 1 and more cycles over the window.
fn window<'b>(node: &Node<'_, 'b>, weights: &[f64]) -> Results<'b> {
    let size = node.length(0)?;
    let period = if node.flag("periodic", true)? { size.clone() } else { &size - 1 };
    let angles = node.builder().iota(size, DType::F64) * TAU / &period;
    let terms = weights
        .iter()
        .zip(0..)
        .map(|(&weight, iterations)| (angles * f64::from(iterations)).cos() * weight);
    Ok(vec![
        terms.reduce(|sum, term| sum + term).expect("a window has terms").cast(output_dtype(node)?),
    ])
}

/// Triangles between the bins of the transform that lie evenly in mels.
fn mel_matrix<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (builder, bands, length) = (node.builder(), node.length(0)?, node.length(1)?);
    let number =
        |position| Ok::<_, gradfuse_ir::Error>(node.input(position)?.reshape(&[]).cast(DType::F64));
    let [low, high] =
        [number(3)?, number(4)?].map(|hertz| (hertz / 700.0).log1p() * (2595.0 / LN_10));
    let (rate, step) = (number(2)?, (high - low) / &(&bands + 2));
    let [left, centre, right] = [0.0, 1.0, 2.0].map(|offset| {
        let mels = (builder.iota(&bands, DType::F64) + offset) * step + low;
        (((mels * (LN_10 / 2595.0)).exp() - 1.0) * 700.0 * &(&length + 1) / rate).floor()
    });
    let bins = builder.iota(length.floor_div(2) + 1, DType::F64).unsqueeze(&[1]);
    let rising = ((bins - left) / (centre - left).max(1.0)).max(0.0);
    let falling = ((right - bins) / (right - centre).max(1.0)).max(0.0);
    let weights = rising.where_true(bins.lt(centre), falling).unless(bins.eq(centre), 1.0);
    Ok(vec![weights.cast(output_dtype(node)?)])
}
