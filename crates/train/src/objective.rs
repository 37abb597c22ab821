//! The loss that training lowers, and the inputs that a batch gives it.

use gradfuse_compiler::{Builder, DType, Dim, Model, Result, Tensor, Tensors, Type};
use itertools::Itertools;

use crate::dataset::Sample;
use crate::media::Medium;
use crate::network::{Network, counts};

pub const LOSS: &str = "gradfuse/loss";

const LABELS: &str = "gradfuse/labels";
const LABEL_LENGTHS: &str = "gradfuse/label_lengths";
const FRAMES: &str = "gradfuse/frames";
/// How much each sample's loss counts.
const SHARES: &str = "gradfuse/shares";

/// From the inputs of `logits` and those of [`inputs`] to the mean of each sample's CTC loss for
/// each symbol of its label.
pub fn ctc(logits: &Model, blank: usize) -> Result<Model> {
    let builder = Builder::new();
    let logits = builder.inline(logits.graph(), &builder.inputs_of(logits.graph()))?[0];
    let batch = &logits.shape()[0];
    let vector = |name, dtype| builder.input(name, Type::new(dtype, [batch.clone()]));
    let labels = Type::new(DType::I64, [batch.clone(), Dim::from("gradfuse/longest_label")]);
    let labels = builder.input(LABELS, labels);
    let operands = [logits, labels, vector(FRAMES, DType::I64), vector(LABEL_LENGTHS, DType::I64)];
    let attributes = [("blank", (blank as i64).into()), ("reduction", "none".into())];
    let losses = builder.composite("ctc_loss", &operands.map(Some), &attributes)?[0];
    builder.output(LOSS, (losses * vector(SHARES, DType::F32)).sum(&[0]).squeeze(&[0]));
    Model::from_graph(builder.finish()?)
}

/// `samples` are one piece of a batch of `count`.
pub fn inputs(network: &Network, samples: &[&Sample], count: usize) -> Result<Tensors> {
    let signals: Vec<_> = samples.iter().map(|it| network.medium.load(&it.path)).try_collect()?;
    for (sample, signal) in samples.iter().zip(&signals) {
        ensure!(sample.length == signal.length, "{}: it has changed", sample.path.display());
    }
    let size = network.batch.unwrap_or(samples.len());
    let batch = samples.iter().cycle().take(size).collect_vec();
    let longest =
        |length: fn(&Sample) -> usize| samples.iter().map(|it| length(it)).max().unwrap_or(0);
    let (width, longest_signal) = (longest(|it| it.label.len()), longest(|it| it.length));
    let labels =
        batch.iter().flat_map(|it| it.label.iter().map(|&it| it as i64).pad_using(width, |_| 0));
    let frames = batch.iter().map(|sample| match network.medium {
        // Those who deploy such a model pad its images, and read all frames.
        Medium::Picture(_) => network.frames(longest_signal),
        Medium::Sound(_) => sample.frames,
    });
    let shares = samples.iter().map(|it| 1.0 / (count * it.label.len().max(1)) as f64);
    let mut inputs = network.inputs(&signals)?;
    inputs.extend([
        (LABELS.into(), Tensor::from_values(DType::I64, &[size, width], labels)?),
        (LABEL_LENGTHS.into(), counts(batch.iter().map(|it| it.label.len()).collect())?),
        (FRAMES.into(), counts(frames.collect())?),
        (SHARES.into(), Tensor::from_values(DType::F32, &[size], shares.pad_using(size, |_| 0.0))?),
    ]);
    Ok(inputs)
}
