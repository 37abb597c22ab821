//! The RNN transducer's loss: minus the log-probability of all the paths through a lattice of frames
//! and labels. From the node `(t, u)` a blank leads to `(t + 1, u)`, and label `u` to `(t, u + 1)`.

use super::labelled::{
    Batch, IMPOSSIBLE, LOSS_OPTIONS, OPERANDS, at_first, before, best_of, either, picked, previous,
};
use super::{Call, Definition};
use crate::{DType, Result, ScanOperands, Tracer, Window};

pub(super) const DEFINITIONS: &[Definition] = &[Definition {
    name: "rnnt_loss",
    operands: OPERANDS,
    attributes: LOSS_OPTIONS,
    define: rnnt_loss,
}];

/// The forward recursion, as a wavefront: the nodes of one `t + u` need only those of the one before.
fn rnnt_loss<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let batch = Batch::checked(call, 4)?;
    let (builder, dtype, labels) =
        (batch.scores.builder(), batch.scores.dtype(), batch.labels_then_blanks());
    let (mut shape, states) = (batch.scores.shape(), labels.count(&[1]));
    shape[2] = states.clone();
    let scores =
        batch.scores.conform(&shape, "axis 2 of the logits must be one longer than the labels")?;

    let is_frame = before(&shape[1], batch.frames).unsqueeze(&[2, 3]);
    let is_node = is_frame & before(&states, batch.lengths + 1).unsqueeze(&[1, 3]);
    // The last axis has the two ways out of a node: the blank, and the label.
    let ways = builder.iota(2, DType::I32);
    let classes = labels.unsqueeze(&[1, 3]).where_true(ways.eq(1), &batch.blank);
    let [leaving, log_total] = picked(call, scores.where_true(is_node, 0.0), classes)?;
    let reached = builder.iota(&states, DType::I32).unsqueeze(&[1]) + ways;
    let is_way = is_frame & reached.le(batch.lengths.unsqueeze(&[1, 2, 3]));
    let leaving = (leaving - log_total).where_true(is_way, IMPOSSIBLE);
    let [by_blank, by_label] =
        [0, 1].map(|way| skewed(leaving.slice_axis(3, Window::contiguous(way, 1)).squeeze(&[3])));

    let [start, _] = at_first(labels, dtype);
    let operands = ScanOperands {
        counts: batch.frames + batch.lengths,
        steps: by_blank.count(&[1]),
        reverse: false,
        carries: &[start, builder.scalar(0.0, dtype).broadcast(&[shape[0].clone(), 1.into()])],
        sequences: &[by_blank, by_label],
        captured: &[],
    };
    let last = builder.scan(operands, |_, inputs| {
        let [front, offset, by_blank, by_label] = inputs[..] else {
            unreachable!("the scan has four operands")
        };
        let best = best_of(front);
        Ok(vec![
            either(front + by_blank, previous(front + by_label, IMPOSSIBLE)) - best,
            offset + best,
        ])
    })?;
    // The path ends with a blank, at the node `(frames, length)`.
    batch.loss(call, (last[0].gather(batch.lengths.unsqueeze(&[1]), 1) + last[1]).squeeze(&[1]))
}

/// Moves the element `[b, t, u]` to `[b, t + u, u]`: rows that are read one element shorter than they
/// were written each begin one later.
fn skewed(x: Tracer) -> Tracer {
    let [samples, frames, states] = [0, 1, 2].map(|axis| x.count(&[axis]));
    let fronts = &frames + &states - 1;
    let rows = x.transpose(&[0, 2, 1]).pad_axis(2, Window::contiguous(0, &fronts + 1), IMPOSSIBLE);
    let joined = rows.reshape(&[samples.clone(), &states * (&fronts + 1)]);
    let rows = joined.slice_axis(1, Window::contiguous(0, &states * &fronts));
    rows.reshape(&[samples, states, fronts]).transpose(&[0, 2, 1])
}
