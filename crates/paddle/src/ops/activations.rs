//! Activation functions, softmax and dropout.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::aligned;
use gradfuse_import::ops::activations::{elu, hard_sigmoid, hard_swish, mish};
use gradfuse_import::ops::{along, composite};
use gradfuse_ir::{Tracer, ensure};

use super::{Line, One, apply, op, unary, unsupported};
use crate::node::Node;

pub(super) const OPS: &[Line] = &[
    op("celu", |node| with(node, "alpha", 1.0, |x, alpha| elu(x, alpha, 1.0 / alpha))),
    op("dropout(X, Seed, p|dropout_prob)", dropout),
    op("elu", |node| with(node, "alpha", 1.0, |x, alpha| elu(x, alpha, 1.0))),
    op("gelu", |node| {
        let name = if node.flag("approximate", false)? { "gelu_tanh" } else { "gelu" };
        composite(name, &[node.input(0)?])
    }),
    op("hardshrink = hard_shrink", |node| {
        with(node, "threshold", 0.5, |x, bound| x.unless(x.abs().le(bound), 0.0))
    }),
    op("hardsigmoid = hard_sigmoid", |node| {
        let offset = node.float("offset", 0.5)?;
        with(node, "slope", 0.2, |x, slope| hard_sigmoid(x, slope, offset))
    }),
    op("hardswish = hard_swish", |node| {
        let (offset, scale) = (node.float("offset", 3.0)?, node.float("scale", 6.0)?);
        with(node, "threshold", 6.0, |x, most| match (offset, scale, most) {
            (3.0, 6.0, 6.0) => hard_swish(x),
            _ => x * (x + offset).max(0.0).min(most) / scale,
        })
    }),
    op("hardtanh = brelu", |node| {
        let least = node.float("t_min", 0.0)?;
        with(node, "t_max", 24.0, |x, most| x.max(least).min(most))
    }),
    op("leaky_relu", |node| {
        with(node, "negative_slope|alpha", 0.02, |x, slope| x.where_true(x.gt(0.0), x * slope))
    }),
    op("log_softmax", |node| along_axis(node, "log_softmax")),
    op("logsigmoid", |node| Ok(-composite("softplus", &[-node.input(0)?])?)),
    op("mish", |node| mish(node.input(0)?)),
    op("prelu(X, Alpha)", prelu),
    op("relu", |node| composite("relu", &[node.input(0)?])),
    op("relu6", |node| with(node, "threshold", 6.0, |x, most| x.max(0.0).min(most))),
    op("selu", |node| {
        let scale = node.float("scale", 1.050_701)?;
        with(node, "alpha", 1.673_263_2, |x, alpha| elu(x, alpha, 1.0) * scale)
    }),
    op("sigmoid", |node| unary(node, Tracer::sigmoid)),
    op("silu", |node| composite("silu", &[node.input(0)?])),
    op("softmax", |node| along_axis(node, "softmax")),
    op("softplus", |node| {
        let (x, beta) = (node.input(0)?, node.float("beta", 1.0)?);
        let is_linear = (x * beta).gt(node.float("threshold", 20.0)?);
        Ok(x.where_true(is_linear, composite("softplus", &[x * beta])? / beta))
    }),
    op("softshrink", |node| {
        with(node, "threshold|lambda", 0.5, |x, bound| x - x.max(-bound).min(bound))
    }),
    op("softsign", |node| unary(node, |x| x / (x.abs() + 1.0))),
    op("swish", |node| {
        with(node, "beta", 1.0, |x, beta| x * if beta == 1.0 { x } else { x * beta }.sigmoid())
    }),
    op("tanh_shrink", |node| unary(node, |x| x - x.tanh())),
    op("thresholded_relu", |node| {
        let below = node.float("value", 0.0)?;
        with(node, "threshold", 1.0, |x, bound| x.where_true(x.gt(bound), below))
    }),
];

fn with<'b>(
    node: &Node<'_, 'b>,
    key: &str,
    default: f64,
    apply: impl Fn(Tracer<'b>, f64) -> Tracer<'b>,
) -> One<'b> {
    Ok(apply(node.input(0)?, node.float(key, default)?))
}

fn along_axis<'b>(node: &Node<'_, 'b>, name: &str) -> One<'b> {
    apply(name, node.input(0)?, &[("axis", node.int("axis", -1)?.into())])
}

fn dropout<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let x = node.input(0)?;
    if !node.flag("is_test", false)? && node.number(2)?.is_true() {
        return Err(unsupported("a dropout that was saved in training mode"));
    }
    match node.text("mode|dropout_implementation", "downgrade_in_infer")? {
        "upscale_in_train" => Ok(x),
        _ => Ok(x * (1.0 - node.scalar(2, x.dtype())?)),
    }
}

fn prelu<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let (x, slope) = (node.input(0)?, node.input(1)?);
    let slope = match node.text("mode", "all")? {
        "all" => slope.reshape(&[]),
        "channel" => {
            ensure!(x.rank() >= 2, "expected a channel axis, got {}", x.ty());
            let axis = if node.has_channels_last()? { x.rank() - 1 } else { 1 };
            along(slope.reshape(&[x.count(&[axis])]), axis, x.rank())
        }
        _ => slope,
    };
    let [x, slope] = aligned(node, [x, slope])?;
    Ok(x.where_true(x.gt(0.0), x * slope))
}
