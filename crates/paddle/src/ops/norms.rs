//! Norms of layers and of vectors.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::norms::window_sums;
use gradfuse_import::ops::{along, composite, flattened};
use gradfuse_ir::{Attribute, Result, Tracer, ensure, resolve_axis};
use itertools::{Itertools, chain};

use super::reduction::{Over, root};
use super::{Line, One, apply, channels_first, op};
use crate::node::Node;

pub(super) const OPS: &[Line] = &[
    op("affine_channel(X, Scale, Bias)", |node| {
        let (x, [scale, bias]) = (node.input(0)?, [node.input(1)?, node.input(2)?].map(flattened));
        ensure!(x.rank() >= 2, "expected a channel axis, got {}", x.ty());
        let axis = if node.has_channels_last()? { x.rank() - 1 } else { 1 };
        Ok(x * along(scale, axis, x.rank()) + along(bias, axis, x.rank()))
    }),
    op("batch_norm(X, Mean, Variance, Scale, Bias, MomentumTensor) -> Y", batch_norm),
    op("sync_batch_norm(X, Mean, Variance, Scale, Bias) -> Y", batch_norm),
    op("group_norm(X, Scale, Bias) -> Y", |node| {
        let settings = [("groups", node.int("groups", 1)?.into()), layout(node)?, epsilon(node)?];
        Ok(node.composite("group_norm", 3, &settings)?[0])
    }),
    op("instance_norm(X, Scale, Bias) -> Y", |node| {
        Ok(node.composite("instance_norm", 3, &[epsilon(node)?])?[0])
    }),
    op("layer_norm(X, Scale, Bias) -> Y", |node| {
        trailing(node, "layer_norm", node.int("begin_norm_axis", 1)?)
    }),
    op("rms_norm =", |node| {
        // Up to Paddle 3.2 this is the name of a fused op with other operands.
        ensure!(!node.has("begin_norm_axis"), "the form with a residual is not supported");
        trailing(node, "rms_norm", -(node.ints("normalized_shape")?.len().max(1) as i64))
    }),
    op("lrn", |node| {
        channels_first(node, |x| {
            let sums = window_sums(x * x, node.int("n", 5)?)?;
            let base = sums * node.float("alpha", 1e-4)? + node.float("k", 2.0)?;
            Ok(x / base.pow(node.float("beta", 0.75)?))
        })
    }),
    op("spectral_norm(Weight, U, V)", spectral_norm),
    op("clip_by_norm", |node| {
        let (x, most) = (node.input(0)?, node.float("max_norm", 1.0)?);
        Ok(x * (most / root(apply("sum", x * x, &[])?).max(most)))
    }),
    op("frobenius_norm(X, axis|dim)", |node| {
        let x = node.input(0)?;
        Over::of(node)?.apply("sum", x * x).map(root)
    }),
    op("l1_norm", |node| apply("sum", node.input(0)?.abs(), &[])),
    op("norm", |node| {
        let x = node.input(0)?;
        let squares = (x * x).sum(&[node.axis("axis", 1, x.rank())?]);
        Ok(x / (squares + node.float("epsilon", 1e-10)?).sqrt())
    }),
    op("p_norm", p_norm),
    op("squared_l2_norm", |node| {
        let x = node.input(0)?;
        Ok(apply("sum", x * x, &[])?.with_rank(1))
    }),
];

fn epsilon(node: &Node) -> Result<(&'static str, Attribute)> {
    Ok(("epsilon", node.float("epsilon", 1e-5)?.into()))
}

fn layout(node: &Node) -> Result<(&'static str, Attribute)> {
    Ok(("channels_last", node.has_channels_last()?.into()))
}

fn batch_norm<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let is_test = node.flag("is_test", false)? && !node.flag("trainable_statistics", false)?;
    let training = !is_test && !node.flag("use_global_stats", false)?;
    let operands: Vec<_> =
        [0, 3, 4, 1, 2].into_iter().map(|it| node.optional_input(it)).try_collect()?;
    let settings = [("training", training.into()), layout(node)?, epsilon(node)?];
    Ok(node.builder().composite("batch_norm", &operands, &settings)?[0])
}

/// Paddle keeps the scale and the bias flat.
fn trailing<'b>(node: &Node<'_, 'b>, name: &str, axis: i64) -> One<'b> {
    let x = node.input(0)?;
    let shape = x.shape().split_off(resolve_axis(axis, x.rank())?);
    let shaped = |position| Ok(node.optional_input(position)?.map(|it| it.reshape(&shape)));
    let operands = [Ok(Some(x)), shaped(1), shaped(2)].into_iter().collect::<Result<Vec<_>>>()?;
    Ok(node.builder().composite(name, &operands, &[("axis", axis.into()), epsilon(node)?])?[0])
}

fn p_norm<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let axes = if node.flag("asvector", false)? { Vec::new() } else { vec![node.int("axis", -1)?] };
    let (x, over) = (node.input(0)?, Over::new(axes, node.flag("keepdim", false)?));
    match node.float("porder", 2.0)? {
        0.0 => over.apply("sum", x.ne(0.0).cast(x.dtype())),
        1.0 => over.apply("sum", x.abs()),
        2.0 => over.apply("sum", x * x).map(root),
        f64::INFINITY => over.apply("amax", x.abs()),
        f64::NEG_INFINITY => over.apply("amin", x.abs()),
        p => Ok(over.apply("sum", x.abs().pow(p))?.pow(1.0 / p)),
    }
}

/// Divides a weight by its largest singular value, which power iteration estimates.
fn spectral_norm<'b>(node: &Node<'_, 'b>) -> One<'b> {
    const MOST_ITERATIONS: i64 = 100;
    let (weight, iterations) = (node.input(0)?, node.int("power_iters", 1)?);
    ensure!(iterations <= MOST_ITERATIONS, "`power_iters` is past {MOST_ITERATIONS}");
    let (axis, epsilon) = (node.axis("dim", 0, weight.rank())?, node.float("eps", 1e-12)?);
    let others = (0..weight.rank()).filter(|&it| it != axis).collect_vec();
    let matrix = weight.transpose(&chain([axis], others.clone()).collect_vec());
    let matrix = matrix.reshape(&[weight.count(&[axis]), weight.count(&others)]);
    let unit = |x: Tracer<'b>| (x / ((x * x).sum(&[0]).sqrt() + epsilon)).stop_gradient();
    let [mut u, mut v] = [node.input(1)?, node.input(2)?].map(|it| flattened(it).stop_gradient());
    for _ in 0..iterations {
        v = unit(composite("matmul", &[u, matrix])?);
        u = unit(composite("matmul", &[matrix, v])?);
    }
    Ok(weight / composite("matmul", &[u, composite("matmul", &[matrix, v])?])?)
}
