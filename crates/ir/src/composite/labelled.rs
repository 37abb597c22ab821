//! What the ops on frames and their labels share: the operands, their checks, and log-probabilities.

use super::Call;
use super::softmax::{LogSoftmax, sorted};
use crate::{DType, Dim, ReduceOp, Result, Tracer, Window, ensure, invalid};

pub(super) const OPERANDS: &[&str] = &["logits", "labels", "logit_lengths", "label_lengths"];

pub(super) const LOSS_OPTIONS: &[&str] =
    &["blank", "time_major", "reduction", "zero_infinity", "norm_by_times", "normalize"];

pub(super) const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

/// Checked operands: `scores` is `[B, T, .., C]`, `labels` is `[B, L]` and the lengths are `[B]`.
pub(super) struct Batch<'b> {
    pub scores: Tracer<'b>,
    pub labels: Tracer<'b>,
    pub frames: Tracer<'b>,
    pub lengths: Tracer<'b>,
    pub blank: Dim,
}

impl<'b> Batch<'b> {
    /// `rank` is that of the scores.
    pub fn checked(call: &Call<'_, 'b>, rank: usize) -> Result<Self> {
        let (logits, labels) = (call.floats("logits")?, call.integers("labels")?);
        ensure!(logits.rank() == rank, "logits must have rank {rank}, got {}", logits.ty());
        ensure!(labels.rank() == 2, "labels must have rank 2, got {}", labels.ty());
        let (builder, op) = (logits.builder(), call.name());
        let swapped = [1, 0].into_iter().chain(2..rank).collect::<Vec<_>>();
        let scores = if call.flag("time_major")? { logits.transpose(&swapped) } else { logits };
        let [samples, steps, .., classes] = &scores.shape()[..] else {
            unreachable!("it has these axes")
        };
        let room = &labels.shape()[1];

        let given = call.get::<i64>("blank")?.unwrap_or(0);
        let blank = if given < 0 { classes + given } else { given.into() };
        let reason = format!("the blank {given} must be one of the {classes} classes");
        builder.require(
            &blank.least(classes - 1).greatest(0).least(classes - 1),
            &blank,
            &reason,
        )?;
        builder.require(&classes.least(1), &1.into(), &reason)?;

        let for_each_sample = |name: &str, rest: &[Dim]| {
            let operand = call.integers(name)?;
            let shape = [std::slice::from_ref(samples), rest].concat();
            let reason = format!("{name} must have one entry for each sample of the logits");
            Ok(operand.conform(&shape, &reason)?.cast(DType::I64))
        };
        let labels = for_each_sample("labels", std::slice::from_ref(room))?;
        let frames = for_each_sample("logit_lengths", &[])?;
        let lengths = for_each_sample("label_lengths", &[])?;

        for (counts, what, most) in [(frames, "logit", steps), (lengths, "label", room)] {
            let message = format!(
                "{op}: sample {{0}} has the {what} length {{value}}, outside 0 to {{limit}}"
            );
            builder.check(counts.ge(0) & counts.le(most), counts, &message, most);
        }
        let is_padding = builder.iota(room, DType::I64).ge(lengths.unsqueeze(&[1]));
        let found = format!("{op}: sample {{0}} has the label {{value}} at position {{1}}");
        let in_range = labels.ge(0) & labels.lt(classes);
        let message = format!("{found}, outside the range of its {{limit}} classes");
        builder.check(is_padding | in_range, labels, &message, classes);
        let message = format!("{found}, which is the blank");
        builder.check(is_padding | labels.ne(&blank), labels, &message, 0);

        let [labels, frames, lengths] = [labels, frames, lengths].map(|x| x.cast(DType::I32));
        Ok(Self {
            scores: scores.cast(scores.dtype().arithmetic()),
            labels,
            frames,
            lengths,
            blank,
        })
    }

    /// The labels and at least one blank after them, `[B, L + 1]`.
    pub fn labels_then_blanks(&self) -> Tracer<'b> {
        let room = self.labels.count(&[1]) + 1;
        let padded = self.labels.pad_axis(1, Window::contiguous(0, &room), 0);
        padded.where_true(before(&room, self.lengths), &self.blank)
    }

    /// The result of a loss, from each sample's `log_likelihood`.
    pub fn loss(&self, call: &Call<'_, 'b>, log_likelihood: Tracer<'b>) -> Result<Vec<Tracer<'b>>> {
        let at_least_one = |counts: Tracer<'b>| counts.max(1).cast(log_likelihood.dtype());
        let infeasible = if call.flag("zero_infinity")? { 0.0 } else { f64::INFINITY };
        let mut loss = (-log_likelihood).unless(log_likelihood.eq(IMPOSSIBLE), infeasible);
        if call.flag("norm_by_times")? {
            loss = loss.scale_gradient(1.0 / at_least_one(self.frames));
        }
        let samples = loss.count(&[0]).greatest(1);
        let loss = match call.get::<String>("reduction")?.as_deref().unwrap_or("none") {
            "none" => loss,
            "sum" => loss.sum(&[0]).squeeze(&[0]),
            "mean" => (loss / at_least_one(self.lengths)).sum(&[0]).squeeze(&[0]) / &samples,
            other => return Err(invalid!("`reduction` must be none, sum or mean, got {other:?}")),
        };
        Ok(vec![loss.cast(call.operand("logits")?.dtype())])
    }
}

/// `[B, length]`: whether each position lies before its sample's end.
pub(super) fn before<'b>(length: &Dim, ends: Tracer<'b>) -> Tracer<'b> {
    ends.builder().iota(length, DType::I32).lt(ends.unsqueeze(&[1]))
}

/// The scores of some `classes`, and what to subtract from them all to get log-probabilities. That
/// is NaN beside a score of +inf or NaN, which must not pass for a sample with no alignment.
pub(super) fn picked<'b>(
    call: &Call,
    scores: Tracer<'b>,
    classes: Tracer<'b>,
) -> Result<[Tracer<'b>; 2]> {
    let last = scores.rank() - 1;
    Ok(if call.get("normalize")?.unwrap_or(true) {
        let LogSoftmax { shift, log_total } = LogSoftmax::over(scores, &[last]);
        [scores.gather(classes, last) - shift, log_total + nan_unless_bounded(log_total)]
    } else {
        let log_total = nan_unless_bounded(scores.reduce(ReduceOp::Max, &[last]));
        [scores.gather(classes, last), log_total]
    })
}

/// The best of a step's states, or 0 if none is possible. Keeping it near 0 keeps f32 exact over
/// thousands of steps.
pub(super) fn best_of(states: Tracer) -> Tracer {
    let best = states.reduce(ReduceOp::Max, &[0]).stop_gradient();
    best.where_true(best.gt(IMPOSSIBLE), 0.0)
}

/// States in the shape of `like`: with all the probability in the first, and with none.
pub(super) fn at_first<'b>(like: Tracer<'b>, dtype: DType) -> [Tracer<'b>; 2] {
    let builder = like.builder();
    let nowhere = builder.scalar(IMPOSSIBLE, dtype).broadcast(&like.shape());
    [nowhere.unless(builder.iota(like.count(&[1]), DType::I32).eq(0), 0.0), nowhere]
}

/// NaN for +inf and NaN, and otherwise 0.
fn nan_unless_bounded(x: Tracer) -> Tracer {
    x.builder().scalar(0.0, x.dtype()).where_true(x.lt(f64::INFINITY), f64::NAN)
}

/// The log-probability of either of two events. It is shorter than `logaddexp`, since neither
/// operand is +inf and no gradient ever reaches an impossible state.
pub(super) fn either<'b>(a: Tracer<'b>, b: Tracer<'b>) -> Tracer<'b> {
    let (low, high) = sorted(a, b);
    high + ((low - high.unless(high.eq(IMPOSSIBLE), 0.0)).exp() + 1.0).log()
}

/// Each element's predecessor along the last axis, with `first` before them all.
pub(super) fn previous(x: Tracer, first: f64) -> Tracer {
    let axis = x.rank().saturating_sub(1);
    let length = x.count(&[axis]);
    let leading = x.slice_axis(axis, Window::contiguous(0, &length - 1));
    leading.pad_axis(axis, Window::contiguous(1, length), first)
}
