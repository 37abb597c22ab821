//! Connectionist temporal classification: minus the log-probability of all the alignments of a
//! label sequence to the frames.

use super::softmax::{LogSoftmax, sorted};
use super::{Call, Definition};
use crate::{DType, Dim, ReduceOp, Result, ScanOperands, Tracer, Window, ensure, invalid};

pub(super) const DEFINITIONS: &[Definition] = &[Definition {
    name: "ctc_loss",
    operands: &["logits", "labels", "logit_lengths", "label_lengths"],
    attributes: &[
        "blank",
        "time_major",
        "reduction",
        "zero_infinity",
        "norm_by_times",
        "normalize",
    ],
    define: ctc_loss,
}];

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

/// Checked operands: `scores` is `[B, T, C]`, `labels` is `[B, L]` and the lengths are `[B]`.
struct Batch<'b> {
    scores: Tracer<'b>,
    labels: Tracer<'b>,
    frames: Tracer<'b>,
    lengths: Tracer<'b>,
    blank: Dim,
}

fn ctc_loss<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let batch = Batch::checked(call)?;
    let dtype = batch.scores.dtype();
    let at_least_one = |counts: Tracer<'b>| counts.max(1).cast(dtype);

    let log_likelihood = batch.log_likelihood(call.get("normalize")?.unwrap_or(true))?;
    let infeasible = if call.flag("zero_infinity")? { 0.0 } else { f64::INFINITY };
    let mut loss = (-log_likelihood).unless(log_likelihood.eq(IMPOSSIBLE), infeasible);
    if call.flag("norm_by_times")? {
        loss = loss.scale_gradient(1.0 / at_least_one(batch.frames));
    }
    let samples = loss.count(&[0]).greatest(1);
    let loss = match call.get::<String>("reduction")?.as_deref().unwrap_or("none") {
        "none" => loss,
        "sum" => loss.sum(&[0]).squeeze(&[0]),
        "mean" => (loss / at_least_one(batch.lengths)).sum(&[0]).squeeze(&[0]) / &samples,
        other => return Err(invalid!("`reduction` must be none, sum or mean, got {other:?}")),
    };
    Ok(vec![loss.cast(call.operand("logits")?.dtype())])
}

impl<'b> Batch<'b> {
    /// The forward recursion. State `s` of `on_blank` has emitted `s` labels and then a blank;
    /// state `s` of `on_label` has just emitted label `s`.
    fn log_likelihood(&self, normalize: bool) -> Result<Tracer<'b>> {
        let builder = self.scores.builder();
        let (shape, dtype) = (self.scores.shape(), self.scores.dtype());
        let states = &self.labels.shape()[1] + 1;
        let before = |length: &Dim, ends: Tracer<'b>| {
            builder.iota(length, DType::I32).lt(ends.unsqueeze(&[1]))
        };

        // Padding is selected away, never multiplied by 0, so that it may hold NaN.
        let scores = self.scores.where_true(before(&shape[1], self.frames).unsqueeze(&[2]), 0.0);
        let is_label = before(&states, self.lengths);
        // Padded with the blank, so that one gather reads all that is emitted, the blank last.
        let labels = self.labels.pad_axis(1, Window::contiguous(0, &states), 0);
        let labels = labels.where_true(is_label, &self.blank);
        // Every path pays each frame's `log_total`, so the offset takes it and the states do not.
        // Its gradient then needs no sum over the states.
        // It is NaN for a frame with +inf or NaN, which must not pass for one with no alignment.
        let gathered = || scores.gather(labels.unsqueeze(&[1]), 2);
        let (emitted, log_total) = if normalize {
            let LogSoftmax { shift, log_total } = LogSoftmax::over(scores, &[2]);
            (gathered() - shift, log_total + nan_unless_bounded(log_total))
        } else {
            let log_total = nan_unless_bounded(scores.reduce(ReduceOp::Max, &[2]));
            (gathered(), log_total)
        };
        // No gradient reaches a state past the last label, so closing it needs no select there.
        let closed = builder.scalar(0.0, dtype).where_true(is_label, IMPOSSIBLE);
        let is_repeat = labels.eq(previous(labels, -1.0));

        let nowhere = builder.scalar(IMPOSSIBLE, dtype).broadcast(&labels.shape());
        let start = nowhere.unless(builder.iota(&states, DType::I32).eq(0), 0.0);
        let no_offset = builder.scalar(0.0, dtype).broadcast(&[shape[0].clone(), 1.into()]);
        let operands = ScanOperands {
            counts: self.frames,
            steps: shape[1].clone(),
            reverse: false,
            carries: &[start, nowhere, no_offset],
            sequences: &[emitted, log_total],
            captured: &[is_repeat, closed],
        };
        let last = builder.scan(operands, |_, inputs| {
            let [on_blank, on_label, offset, emitted, log_total, is_repeat, closed] = inputs[..]
            else {
                unreachable!("the scan has seven operands")
            };
            // Keeping the best state near 0 keeps f32 exact over thousands of frames.
            let best = on_blank.max(on_label).reduce(ReduceOp::Max, &[0]).stop_gradient();
            let best = best.where_true(best.gt(IMPOSSIBLE), 0.0);
            let between = either(on_blank, previous(on_label, IMPOSSIBLE));
            let entering = on_blank.where_true(is_repeat, between);
            let emitted = emitted - best;
            let next_blank = between + emitted.slice_axis(0, Window::contiguous(&states - 1, 1));
            let next_label = either(on_label, entering) + (emitted + closed);
            Ok(vec![next_blank, next_label, offset + (best - log_total)])
        })?;

        let at_end = |states: Tracer<'b>| states.gather(self.lengths.unsqueeze(&[1]), 1);
        let total = either(at_end(last[0]), at_end(previous(last[1], IMPOSSIBLE)));
        Ok((total + last[2]).squeeze(&[1]))
    }

    fn checked(call: &Call<'_, 'b>) -> Result<Self> {
        let (logits, labels) = (call.floats("logits")?, call.integers("labels")?);
        ensure!(logits.rank() == 3, "logits must have rank 3, got {}", logits.ty());
        ensure!(labels.rank() == 2, "labels must have rank 2, got {}", labels.ty());
        let builder = logits.builder();
        let scores = if call.flag("time_major")? { logits.transpose(&[1, 0, 2]) } else { logits };
        let [samples, steps, classes] = &scores.shape()[..] else { unreachable!("rank 3") };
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
                "ctc_loss: sample {{0}} has the {what} length {{value}}, outside 0 to {{limit}}"
            );
            builder.check(counts.ge(0) & counts.le(most), counts, &message, most);
        }
        let is_padding = builder.iota(room, DType::I64).ge(lengths.unsqueeze(&[1]));
        let found = "ctc_loss: sample {0} has the label {value} at position {1}";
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
}

/// NaN for +inf and NaN, and otherwise 0.
fn nan_unless_bounded(x: Tracer) -> Tracer {
    x.builder().scalar(0.0, x.dtype()).where_true(x.lt(f64::INFINITY), f64::NAN)
}

/// The log-probability of either of two events. It is shorter than `logaddexp`, since neither
/// operand is +inf and no gradient ever reaches an impossible state.
fn either<'b>(a: Tracer<'b>, b: Tracer<'b>) -> Tracer<'b> {
    let (low, high) = sorted(a, b);
    high + ((low - high.unless(high.eq(IMPOSSIBLE), 0.0)).exp() + 1.0).log()
}

/// Each element's predecessor along the last axis, with `first` before them all.
fn previous(x: Tracer, first: f64) -> Tracer {
    let axis = x.rank().saturating_sub(1);
    let length = x.count(&[axis]);
    let leading = x.slice_axis(axis, Window::contiguous(0, &length - 1));
    leading.pad_axis(axis, Window::contiguous(1, length), first)
}
