//! Activation functions.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::aligned;
use gradfuse_import::ops::activations::{elu, hard_sigmoid, hard_swish, mish};
use gradfuse_ir::{DType, Tracer, invalid};

use super::{Entry, Results, op, unary};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("Celu", 12, |node| with_alpha(node, 1.0, |x, alpha| elu(x, alpha, 1.0 / alpha))),
    op("Elu", 6, |node| with_alpha(node, 1.0, |x, alpha| elu(x, alpha, 1.0))),
    op("GeGLU", 29, |node| gated(node, gelu(node)?[0])),
    op("Gelu", 20, gelu),
    op("HardSigmoid", 6, |node| {
        let beta = node.float("beta", 0.5)?;
        with_alpha(node, 0.2, |x, alpha| hard_sigmoid(x, alpha, beta))
    }),
    op("HardSwish", 14, |node| unary(node, hard_swish)),
    op("LeakyRelu", 6, |node| with_alpha(node, 0.01, |x, a| x.where_true(x.gt(0.0), x * a))),
    op("Mish", 18, |node| Ok(vec![mish(node.input(0)?)?])),
    op("PRelu", 7, |node| {
        let [x, slope] = aligned(node, [node.input(0)?, node.input(1)?])?;
        Ok(vec![x.where_true(x.gt(0.0), x * slope)])
    }),
    op("Relu", 6, |node| node.composite("relu", 1, &[])),
    op("Selu", 6, |node| {
        let gamma = node.float("gamma", 1.050_701)?;
        with_alpha(node, 1.673_263_2, |x, alpha| elu(x, alpha, 1.0) * gamma)
    }),
    op("Shrink", 9, shrink),
    op("Sigmoid", 6, |node| unary(node, Tracer::sigmoid)),
    op("Softplus", 1, |node| node.composite("softplus", 1, &[])),
    op("Softsign", 1, |node| unary(node, |x| x / (x.abs() + 1.0))),
    op("SwiGLU", 28, |node| gated(node, swish(node)?[0])),
    op("Swish", 24, swish),
    op("ThresholdedRelu", 10, |node| with_alpha(node, 1.0, |x, a| x.where_true(x.gt(a), 0.0))),
];

fn with_alpha<'b>(
    node: &Node<'_, 'b>,
    default: f32,
    apply: impl Fn(Tracer<'b>, f64) -> Tracer<'b>,
) -> Results<'b> {
    Ok(vec![apply(node.input(0)?, node.float("alpha", default)?)])
}

fn swish<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    with_alpha(node, 1.0, |x, alpha| x * (x * alpha).sigmoid())
}

fn gated<'b>(node: &Node<'_, 'b>, gate: Tracer<'b>) -> Results<'b> {
    Ok(vec![
        gate * node
            .input(1)?
            .conform(&gate.shape(), "the gate and the value must have one shape")?,
    ])
}

/// Its attributes are floats even for integers, whose results are truncated.
fn shrink<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (given, bias, bound) =
        (node.input(0)?, node.float("bias", 0.0)?, node.float("lambd", 0.5)?);
    let x = if given.dtype().is_integer() { given.cast(DType::F64) } else { given };
    let y = (x + bias).where_true(x.lt(-bound), (x - bias).where_true(x.gt(bound), 0));
    Ok(vec![y.cast(given.dtype())])
}

fn gelu<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    match &*node.text("approximate", "none")?.to_lowercase() {
        "none" => node.composite("gelu", 1, &[]),
        "tanh" => node.composite("gelu_tanh", 1, &[]),
        other => Err(invalid!("`approximate` must be none or tanh, got {other:?}")),
    }
}
