//! The standard's losses, and CTC.

use gradfuse_import::SourceNode;
use gradfuse_ir::{DType, Result, Tracer, ensure, invalid};
use itertools::Itertools;

use super::layers::precise;
use super::{Entry, Results, flattened, op};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("NegativeLogLikelihoodLoss", 12, |node| {
        Ok(vec![negative_log_likelihood(node, node.input(0)?)?])
    }),
    op("SoftmaxCrossEntropyLoss", 12, |node| {
        let log_probabilities =
            node.composite("log_softmax", 1, &[("axis", 1.into()), precise()])?[0];
        Ok(vec![negative_log_likelihood(node, log_probabilities)?, log_probabilities])
    }),
    Entry { domain: "gradfuse", ..op("CTCLoss", 1, ctc_loss) },
];

/// The classes lie along axis 1.
fn negative_log_likelihood<'b>(node: &Node<'_, 'b>, scores: Tracer<'b>) -> Result<Tracer<'b>> {
    let (builder, mut shape) = (node.builder(), scores.shape());
    ensure!(shape.len() >= 2, "expected an axis of classes, got {}", scores.ty());
    let (classes, given) = (shape.remove(1), node.input(1)?);
    ensure!(given.dtype().is_integer(), "the labels must be integers, got {}", given.ty());
    let labels =
        given.conform(&shape, "there must be one label for each set of scores")?.cast(DType::I64);
    let counts = match node.int("ignore_index")? {
        Some(ignored) => labels.ne(ignored),
        None => builder.full(true, &labels.ty().with_dtype(DType::Bool)),
    };
    let message =
        format!("{}: the label {{value}} is out of range for {{limit}} classes", node.place());
    builder.check(!counts | (labels.ge(0) & labels.lt(&classes)), labels, &message, &classes);

    let weights = match node.optional_input(2)? {
        Some(all) => {
            let all = all.conform(&[classes], "there must be one weight for each class")?;
            all.gather(flattened(labels), 0).reshape(&shape)
        }
        None => builder.scalar(1.0, scores.dtype()),
    };
    let picked = scores.gather(labels.unsqueeze(&[1]), 1).squeeze(&[1]);
    let losses = -(picked.where_true(counts, 0.0) * weights);
    let total = |x: Tracer<'b>| x.sum(&(0..x.rank()).collect_vec()).reshape(&[]);
    match &*node.text("reduction", "mean")?.to_lowercase() {
        "none" => Ok(losses),
        "sum" => Ok(total(losses)),
        "mean" => Ok(total(losses) / total(weights.where_true(counts, 0.0))),
        other => Err(invalid!("`reduction` must be none, sum or mean, got {other:?}")),
    }
}

fn ctc_loss<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let mut settings = vec![
        ("blank", node.int("blank")?.unwrap_or(0).into()),
        ("reduction", node.text("reduction", "none")?.into()),
    ];
    for name in ["time_major", "zero_infinity", "norm_by_times"] {
        if node.flag(name, false)? {
            settings.push((name, true.into()));
        }
    }
    if !node.flag("normalize", true)? {
        settings.push(("normalize", false.into()));
    }
    node.composite("ctc_loss", 4, &settings)
}
