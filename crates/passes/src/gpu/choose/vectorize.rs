//! Vectorized access: a thread takes up to 16 bytes of consecutive points in one load or store.
//! The shapes must prove the alignment, or else the loop is peeled.
//!
//! ```text
//! for i = thread; i < n; i += T { x[i] }      for i = thread; i < n / 4; i += T { x[4 * i..] }
//! ```

use gradfuse_ir::plan::BufferId;

use crate::gpu::alignment::{
    is_aligned, is_consecutive, is_multiple, moving_accesses, vector_lanes,
};
use crate::loop_ir::{Context, Nest, Sink};

/// The lanes that fill a vector of the widest dtype in global memory. With more, each instruction
/// would use only part of the sectors that it touches.
pub(super) fn widest_lanes(
    nest: &Nest,
    context: &Context,
    is_on_chip: impl Fn(BufferId) -> bool,
) -> u32 {
    let Some(index) = nest.loops.last() else { return 1 };
    let takes_vectors = nest.stmts.iter().all(|stmt| match &stmt.sink {
        Sink::Reduce { to, .. } if !to.flat().depends_on(index) => true,
        Sink::Reduce { to, .. } | Sink::Store(to) => is_consecutive(to, index),
        Sink::Scatter { .. } | Sink::Check { .. } => false,
    });
    let dtypes =
        moving_accesses(nest, index).map(|it| (it.buffer, context.buffer(it.buffer).dtype));
    let widest = dtypes.max_by_key(|&(buffer, dtype)| (!is_on_chip(buffer), dtype.size()));
    widest.filter(|_| takes_vectors).map_or(1, |(_, dtype)| vector_lanes(dtype))
}

/// The most lanes, up to `widest`, that leave no remainder and with which all stores are aligned.
pub(super) fn proved_lanes(nest: &Nest, widest: u32) -> u32 {
    let Some(index) = nest.loops.last() else { return 1 };
    most_lanes(widest, |lanes| {
        let mut offsets = nest.targets().map(|to| to.flat());
        is_multiple(&index.extent, lanes)
            && offsets.all(|offset| !offset.depends_on(index) || is_aligned(offset, index, lanes))
    })
}

/// The largest power of two up to `widest` that `suits`, or else 1.
pub(super) fn most_lanes(widest: u32, suits: impl Fn(u32) -> bool) -> u32 {
    (1..=widest.ilog2()).rev().map(|bits| 1 << bits).find(|&lanes| suits(lanes)).unwrap_or(1)
}
