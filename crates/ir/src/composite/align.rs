//! Forced alignment: the likeliest of CTC's alignments, by Viterbi's algorithm.

use super::labelled::{Batch, IMPOSSIBLE, OPERANDS, at_first, before, best_of, picked, previous};
use super::{Call, Definition};
use crate::{DType, Result, ScanOperands, Tracer, Window};

pub(super) const DEFINITIONS: &[Definition] = &[Definition {
    name: "ctc_align",
    operands: OPERANDS,
    attributes: &["blank", "time_major", "normalize"],
    define: ctc_align,
}];

/// State `2 * s + 1` is label `s`, and the even states are the blanks around the labels.
fn ctc_align<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let batch = Batch::checked(call, 3)?;
    let (builder, steps) = (batch.scores.builder(), batch.scores.count(&[1]));
    let is_frame = before(&steps, batch.frames);
    let scores = batch.scores.where_true(is_frame.unsqueeze(&[2]), 0.0);
    let states = batch.labels.count(&[1]) * 2 + 1;
    let spread = batch.labels.pad_axis(
        1,
        Window { start: 1.into(), length: states.clone(), step: 2 },
        &batch.blank,
    );
    let is_state = before(&states, batch.lengths * 2 + 1);
    let classes = spread.where_true(is_state, &batch.blank);
    let [emitted, log_total] = picked(call, scores, classes.unsqueeze(&[1]))?;
    let emitted = (emitted - log_total).stop_gradient();
    let may_skip = classes.ne(previous(previous(classes, -1.0), -1.0));

    let [start, _] = at_first(classes, scores.dtype());
    let forward = ScanOperands {
        counts: batch.frames,
        steps: steps.clone(),
        reverse: false,
        carries: &[start],
        sequences: &[emitted],
        captured: &[may_skip, is_state],
    };
    let forward = builder.scan(forward, |body, inputs| {
        let [stay, emitted, may_skip, is_state] = inputs[..] else {
            unreachable!("the scan has four operands")
        };
        let step = previous(stay, IMPOSSIBLE);
        let skip = previous(step, IMPOSSIBLE).where_true(may_skip, IMPOSSIBLE);
        // A tie goes to the shorter move.
        let moved = body
            .scalar(2, DType::I32)
            .where_true(skip.gt(stay.max(step)), step.gt(stay).cast(DType::I32));
        let next = stay.max(step).max(skip) + (emitted - best_of(stay));
        Ok(vec![next.where_true(is_state, IMPOSSIBLE), moved.cast(DType::U8)])
    })?;

    let end = (batch.lengths * 2).unsqueeze(&[1]);
    let [on_blank, on_label] =
        [forward[0], previous(forward[0], IMPOSSIBLE)].map(|it| it.gather(end, 1));
    let backward = ScanOperands {
        counts: batch.frames,
        steps,
        reverse: true,
        carries: &[end.where_true(on_blank.gt(on_label), end - 1).max(0)],
        sequences: &[forward[1]],
        captured: &[],
    };
    let visited = builder.scan(backward, |_, inputs| {
        let [state, moved] = inputs[..] else { unreachable!("the scan has two operands") };
        Ok(vec![state - moved.gather(state, 0).cast(DType::I32), state])
    })?[1];

    // Past its frames a sample is in state 0, the blank.
    let path = classes.gather(visited.squeeze(&[2]), 1);
    let [own, log_total] = picked(call, scores, path.unsqueeze(&[2]))?;
    let own = (own - log_total).squeeze(&[2]).where_true(is_frame, 0.0);
    // This is -inf or NaN for a sample that has no best path.
    let best = on_blank.max(on_label);
    let is_found = best.gt(IMPOSSIBLE);
    let (path, own) = (path.where_true(is_found, -1), own.where_true(is_found, best));
    Ok(vec![path.cast(call.integers("labels")?.dtype()), own.cast(call.operand("logits")?.dtype())])
}
