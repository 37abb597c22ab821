//! Norms and softmax.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::norms::window_sums;
use gradfuse_ir::{DType, Dim, Result, Tracer, ensure};

use super::{Entry, Results, distinct_axes, op};
use crate::node::{Node, Setting};
use crate::proto::DataType;
use crate::tensor::dtype;

pub(super) const OPS: &[Entry] = &[
    op("BatchNormalization", 9, |node| batch_norm(node, node.output_count() > 1)),
    op("BatchNormalization", 14, |node| batch_norm(node, node.flag("training_mode", false)?)),
    op("GroupNormalization", 18, group_norm_with_group_parameters),
    op("GroupNormalization", 21, |node| node.composite("group_norm", 3, &grouping(node)?)),
    op("InstanceNormalization", 6, |node| node.composite("instance_norm", 3, &[epsilon(node)?])),
    // ONNX Runtime's optimizers write it in earlier opsets too.
    op("LayerNormalization", 1, layer_norm),
    op("LpNormalization", 1, lp_norm),
    op("LRN", 1, local_response_norm),
    op("MeanVarianceNormalization", 9, mean_variance_norm),
    op("RMSNormalization", 23, rms_norm),
    op("Softmax", 1, |node| over_trailing_axes(node, "softmax", &[])),
    op("Softmax", 13, |node| node.composite("softmax", 1, &[axis(node)?])),
    op("LogSoftmax", 1, |node| over_trailing_axes(node, "log_softmax", &[precise()])),
    op("LogSoftmax", 13, |node| node.composite("log_softmax", 1, &[axis(node)?, precise()])),
];

fn epsilon(node: &Node) -> Result<Setting> {
    Ok(("epsilon", node.float("epsilon", 1e-5)?.into()))
}

/// The standard's tests ask for the digits of a loss near 0.
pub(super) fn precise() -> Setting {
    ("precise", true.into())
}

fn axis(node: &Node) -> Result<Setting> {
    Ok(("axis", node.int("axis")?.unwrap_or(-1).into()))
}

fn batch_norm<'b>(node: &Node<'_, 'b>, training: bool) -> Results<'b> {
    let momentum = ("momentum", node.float("momentum", 0.9)?.into());
    let settings = [("training", training.into()), momentum, epsilon(node)?];
    let mut operands: Vec<_> = (0..5).map(|it| node.optional_input(it)).collect::<Result<_>>()?;
    // A vector is a batch of one channel.
    let x = node.input(0)?;
    operands[0] = Some(if x.rank() == 1 { x.unsqueeze(&[1]) } else { x });
    let mut results = node.builder().composite("batch_norm", &operands, &settings)?;
    results[0] = results[0].reshape(&x.shape());
    Ok(results)
}

fn grouping(node: &Node) -> Result<[Setting; 2]> {
    node.ignore("stash_type");
    Ok([("groups", node.required_int("num_groups")?.into()), epsilon(node)?])
}

fn group_norm_with_group_parameters<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, count) = (node.input(0)?, node.required_int("num_groups")?);
    ensure!(x.rank() >= 2, "expected a batch axis and a channel axis, got {}", x.ty());
    ensure!(count > 0, "`num_groups` must be positive, got {count}");
    let grouped = [count.into(), x.shape()[1].floor_div(count)];
    let per_channel = |position, name| -> Result<_> {
        let reason = format!("before opset 21 the {name} must have one entry for each group");
        let per_group = node.input(position)?.conform(&grouped[..1], &reason)?;
        Ok(Some(per_group.unsqueeze(&[1]).broadcast(&grouped).reshape(&[grouped.iter().product()])))
    };
    let operands = [Some(x), per_channel(1, "scale")?, per_channel(2, "bias")?];
    node.builder().composite("group_norm", &operands, &grouping(node)?)
}

/// A scale or a bias, with the literal 1 for each open length that broadcasts to the data's.
fn parameter<'b>(node: &Node<'_, 'b>, position: usize) -> Result<Option<Tracer<'b>>> {
    let Some(given) = node.optional_input(position)? else { return Ok(None) };
    let (asker, mut shape) = (node.asker(), given.shape());
    for (own, whole) in shape.iter_mut().rev().zip(node.input(0)?.shape().iter().rev()) {
        let is_open = own.as_constant().is_none();
        if is_open && !asker.are_equal(own, whole)? && asker.are_equal(own, &1.into())? {
            *own = 1.into();
        }
    }
    asker.renamed(given, &shape).map(Some)
}

fn layer_norm<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let stash = dtype(node.int("stash_type")?.unwrap_or(DataType::Float as i64))?;
    let statistics = ("statistics", (node.output_count() > 1).into());
    let operands = [Some(node.input(0)?), parameter(node, 1)?, parameter(node, 2)?];
    let settings = [axis(node)?, epsilon(node)?, statistics];
    let mut results = node.builder().composite("layer_norm", &operands, &settings)?;
    for statistic in &mut results[1..] {
        *statistic = statistic.cast(stash);
    }
    Ok(results)
}

pub(super) fn rms_norm<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    node.ignore("stash_type");
    // The result has the dtype of the scale.
    let (x, scale) = (node.input(0)?, parameter(node, 1)?.map_or_else(|| node.input(1), Ok)?);
    let wide = match (x.dtype(), scale.dtype()) {
        (own, other) if own == other => own,
        (DType::F64, _) | (_, DType::F64) => DType::F64,
        _ => DType::F32,
    };
    let operands = [x, scale].map(|it| Some(it.cast(wide)));
    let results =
        node.builder().composite("rms_norm", &operands, &[axis(node)?, epsilon(node)?])?;
    Ok(vec![results[0].cast(scale.dtype())])
}

fn lp_norm<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let x = node.input(0)?;
    let (axes, order) = ([node.axis(-1, x.rank())?], node.int("p")?.unwrap_or(2));
    ensure!(matches!(order, 1 | 2), "`p` must be 1 or 2, got {order}");
    let total = if order == 1 { x.abs() } else { x * x }.sum(&axes);
    // Zeros stay zeros, and the root is never taken of 0, where its gradient is infinite.
    let total = total.unless(total.eq(0.0), 1.0);
    Ok(vec![x / if order == 1 { total } else { total.sqrt() }])
}

fn local_response_norm<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, size) = (node.input(0)?, node.required_int("size")?);
    let sums = window_sums(x * x, size)?;
    let base = sums * (node.float("alpha", 1e-4)? / size as f64) + node.float("bias", 1.0)?;
    Ok(vec![x / base.pow(node.float("beta", 0.75)?)])
}

fn mean_variance_norm<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let x = node.input(0)?;
    let axes = distinct_axes(&node.ints("axes")?.unwrap_or(vec![0, 2, 3]), x.rank())?;
    let axes = if axes.is_empty() { (0..x.rank()).collect() } else { axes };
    let wide = x.cast(x.dtype().arithmetic());
    let centred = wide - wide.sum(&axes) / &x.count(&axes);
    let deviation = ((centred * centred).sum(&axes) / &x.count(&axes)).sqrt();
    Ok(vec![(centred / (deviation + node.float("epsilon", 1e-9)?)).cast(x.dtype())])
}

/// Before opset 13, the axes from `axis` on count as one.
fn over_trailing_axes<'b>(
    node: &Node<'_, 'b>,
    composite: &str,
    settings: &[Setting],
) -> Results<'b> {
    let x = node.input(0)?;
    let mut rows = x.shape();
    let trailing = rows.split_off(node.axis(1, x.rank())?);
    rows.push(trailing.iter().product::<Dim>());
    let results = node.builder().composite(composite, &[Some(x.reshape(&rows))], settings)?;
    Ok(vec![results[0].reshape(&x.shape())])
}
