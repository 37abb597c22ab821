//! Connectionist temporal classification: minus the log-probability of all the alignments of a
//! label sequence to the frames.

use super::labelled::{
    Batch, IMPOSSIBLE, LOSS_OPTIONS, OPERANDS, at_first, before, best_of, either, picked, previous,
};
use super::{Call, Definition};
use crate::{Result, ScanOperands, Tracer, Window};

pub(super) const DEFINITIONS: &[Definition] = &[Definition {
    name: "ctc_loss",
    operands: OPERANDS,
    attributes: LOSS_OPTIONS,
    define: ctc_loss,
}];

/// The forward recursion. State `s` of `on_blank` has emitted `s` labels and then a blank; state `s`
/// of `on_label` has just emitted label `s`.
fn ctc_loss<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let batch = Batch::checked(call, 3)?;
    let (builder, shape, dtype) =
        (batch.scores.builder(), batch.scores.shape(), batch.scores.dtype());
    let states = &batch.labels.shape()[1] + 1;

    // Padding is selected away, never multiplied by 0, so that it may hold NaN.
    let scores = batch.scores.where_true(before(&shape[1], batch.frames).unsqueeze(&[2]), 0.0);
    let is_label = before(&states, batch.lengths);
    // One gather reads all that is emitted, the blank last.
    let labels = batch.labels_then_blanks();
    // Every path pays each frame's `log_total`, so the offset takes it and the states do not.
    // Its gradient then needs no sum over the states.
    let [emitted, log_total] = picked(call, scores, labels.unsqueeze(&[1]))?;
    // No gradient reaches a state past the last label, so closing it needs no select there.
    let closed = builder.scalar(0.0, dtype).where_true(is_label, IMPOSSIBLE);
    let is_repeat = labels.eq(previous(labels, -1.0));

    let [start, nowhere] = at_first(labels, dtype);
    let no_offset = builder.scalar(0.0, dtype).broadcast(&[shape[0].clone(), 1.into()]);
    let operands = ScanOperands {
        counts: batch.frames,
        steps: shape[1].clone(),
        reverse: false,
        carries: &[start, nowhere, no_offset],
        sequences: &[emitted, log_total],
        captured: &[is_repeat, closed],
    };
    let last = builder.scan(operands, |_, inputs| {
        let [on_blank, on_label, offset, emitted, log_total, is_repeat, closed] = inputs[..] else {
            unreachable!("the scan has seven operands")
        };
        let best = best_of(on_blank.max(on_label));
        let between = either(on_blank, previous(on_label, IMPOSSIBLE));
        let entering = on_blank.where_true(is_repeat, between);
        let emitted = emitted - best;
        let next_blank = between + emitted.slice_axis(0, Window::contiguous(&states - 1, 1));
        let next_label = either(on_label, entering) + (emitted + closed);
        Ok(vec![next_blank, next_label, offset + (best - log_total)])
    })?;

    let at_end = |states: Tracer<'b>| states.gather(batch.lengths.unsqueeze(&[1]), 1);
    let total = either(at_end(last[0]), at_end(previous(last[1], IMPOSSIBLE)));
    batch.loss(call, (total + last[2]).squeeze(&[1]))
}
