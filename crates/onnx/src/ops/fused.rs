//! What ONNX Runtime's optimizers fuse. Each is spelled out again, for our own passes to fuse.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::{aligned, aligned_before};
use gradfuse_import::ops::arithmetic::{scaled, transposed};
use gradfuse_import::ops::indexing::picked;
use gradfuse_ir::{DType, Error, Result, Tracer, ensure};
use itertools::{Itertools, chain};

use super::products::gemm;
use super::quantization::dequantized;
use super::windows::filtering;
use super::{Entry, Results, composite, contrib, op, unary};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    contrib("BiasGelu", |node| Ok(vec![composite("gelu", &[biased(node, node.input(0)?, 1)?])?])),
    contrib("FastGelu", |node| {
        Ok(vec![composite("gelu_tanh", &[biased(node, node.input(0)?, 1)?])?])
    }),
    contrib("Gelu", |node| node.composite("gelu", 1, &[])),
    contrib("QuickGelu", |node| {
        let alpha = node.float("alpha", 1.702)?;
        unary(node, |x| x * (x * alpha).sigmoid())
    }),
    contrib("FusedConv", |node| {
        let y = biased(node, node.composite("conv", 3, &filtering(node, 1)?)?[0], 3)?;
        activated(node, y, &node.floats("activation_params")?)
    }),
    contrib("FusedGemm", |node| {
        node.ignore("activation_gamma");
        let parameters =
            [node.optional_float("activation_alpha")?, node.optional_float("activation_beta")?];
        activated(node, gemm(node)?[0], &parameters.into_iter().flatten().collect_vec())
    }),
    contrib("FusedMatMul", fused_matmul),
    contrib("EmbedLayerNormalization", |node| {
        embed(node, node.optional_input(8)?, |_, values| Ok(values))
    }),
    contrib("QEmbedLayerNormalization", |node| {
        embed(node, None, |position, bytes| {
            Ok(dequantized(bytes, node.input(position + 6)?, Some(node.input(position + 11)?)))
        })
    }),
    contrib("SkipLayerNormalization", |node| skip_norm(node, "layer_norm", 2)),
    contrib("SkipSimplifiedLayerNormalization", |node| skip_norm(node, "rms_norm", 1)),
    op("SimplifiedLayerNormalization", 1, super::layers::rms_norm),
];

fn biased<'b>(node: &Node<'_, 'b>, x: Tracer<'b>, position: usize) -> Result<Tracer<'b>> {
    node.optional_input(position)?
        .map_or(Ok(x), |bias| aligned(node, [x, bias]).map(|[x, bias]| x + bias))
}

fn activated<'b>(node: &Node<'_, 'b>, x: Tracer<'b>, parameters: &[f64]) -> Results<'b> {
    Ok(vec![match (&*node.text("activation", "")?, parameters) {
        ("", _) => x,
        ("Relu", _) => composite("relu", &[x])?,
        ("Sigmoid", _) => x.sigmoid(),
        ("Tanh", _) => x.tanh(),
        ("LeakyRelu", &[alpha, ..]) => x.where_true(x.gt(0.0), x * alpha),
        ("Clip", &[least, greatest]) => x.max(least).min(greatest),
        ("HardSigmoid", &[alpha, beta]) => (x * alpha + beta).max(0.0).min(1.0),
        ("HardSwish", _) => x * (x / 6.0 + 0.5).max(0.0).min(1.0),
        (other, _) => {
            return Err(Error::Unsupported(format!(
                "the activation {other:?} of {parameters:?} is not supported"
            )));
        }
    }])
}

fn fused_matmul<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let operand = |position, in_batch, in_matrix| -> Result<_> {
        let mut x = node.input(position)?;
        // The first axis is then the rows.
        if node.flag(in_batch, false)? && x.rank() > 2 {
            x = x.transpose(&chain(1..x.rank() - 1, [0, x.rank() - 1]).collect_vec());
        }
        Ok(if node.flag(in_matrix, false)? { transposed(x) } else { x })
    };
    let operands = [operand(0, "transBatchA", "transA")?, operand(1, "transBatchB", "transB")?];
    Ok(vec![scaled(
        composite("matmul", &aligned_before(node, operands, 2)?)?,
        node.float("alpha", 1.0)?,
    )])
}

/// The norm of `x`, with so many `parameters` from `first` on.
fn normed<'b>(
    node: &Node<'_, 'b>,
    norm: &str,
    x: Tracer<'b>,
    first: usize,
    parameters: usize,
) -> Result<Tracer<'b>> {
    let own = (first..first + parameters).map(|position| node.optional_input(position));
    let operands: Vec<_> = chain([Ok(Some(x))], own).try_collect()?;
    Ok(node.builder().composite(
        norm,
        &operands,
        &[("epsilon", node.float("epsilon", 1e-12)?.into())],
    )?[0])
}

/// Its second and third outputs are for training, and ONNX Runtime leaves them unwritten on a CPU.
fn skip_norm<'b>(node: &Node<'_, 'b>, norm: &str, parameters: usize) -> Results<'b> {
    let sum = biased(node, biased(node, node.input(0)?, 1)?, 2 + parameters)?;
    let (last, wide) = ([sum.rank().saturating_sub(1)], sum.cast(DType::F32));
    let average = |x: Tracer<'b>| x.sum(&last) / &x.count(&last);
    let centred = if norm == "layer_norm" { wide - average(wide) } else { wide };
    let inverse = 1.0 / (average(centred * centred) + node.float("epsilon", 1e-12)?).sqrt();
    Ok(vec![normed(node, norm, sum, 2, parameters)?, average(wide), inverse, sum])
}

/// `decoded` gives the floats for some of the elements of the input at a position.
fn embed<'b>(
    node: &Node<'_, 'b>,
    places: Option<Tracer<'b>>,
    decoded: impl Fn(usize, Tracer<'b>) -> Result<Tracer<'b>>,
) -> Results<'b> {
    node.ignore("mask_index_type");
    let (ids, builder) = (node.input(0)?, node.builder());
    ensure!(ids.rank() == 2, "expected [batch, tokens], got {}", ids.ty());
    let places = places.unwrap_or(builder.iota(ids.count(&[1]), DType::I64));
    let segments = node.optional_input(1)?.map(|ids| (4, ids));
    let mut rows = chain([(2, ids), (3, places)], segments).map(|(position, ids)| {
        let table = node.input(position)?;
        ensure!(table.rank() == 2, "an embedding must be a matrix, got {}", table.ty());
        decoded(position, picked(node, table, ids, 0)?)
    });
    let words = rows.next().expect("there are words")?;
    let sum = rows.try_fold(words, |sum, row| aligned(node, [sum, row?]).map(|[a, b]| a + b))?;
    let lengths = match node.optional_input(7)? {
        Some(mask) => mask.eq(1).cast(DType::I32).sum(&[1]).squeeze(&[1]),
        None => builder.scalar(0, DType::I32).broadcast(&ids.shape()[..1]),
    };
    let [scale, bias] = [5, 6].map(|position| decoded(position, node.input(position)?));
    let epsilon = ("epsilon", node.float("epsilon", 1e-12)?.into());
    Ok(vec![
        builder.composite("layer_norm", &[sum, scale?, bias?].map(Some), &[epsilon])?[0],
        lengths,
        sum,
    ])
}
