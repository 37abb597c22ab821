//! Loop peeling for alignment, where a loop may begin or end anywhere in memory, as a row of odd or
//! open length does.
//!
//! ```text
//! x[5..62]      the middle x[8..56] in vectors; the ends x[5..8] and x[56..62] in scalars
//! ```
//!
//! The middle covers whole sectors, and both ends run together. Where the buffers turn out to be
//! aligned differently the middle is empty, and each warp of the ends still begins at a sector. Shared
//! memory, and what all rows read alike, may be aligned in any way, and then moves lane by lane.

use gradfuse_ir::Index;
use itertools::Itertools;

use super::Placement;
use super::vectorize::proved_lanes;
use crate::gpu::alignment::{is_aligned, is_consecutive, moving_accesses, sector_elements};
use crate::gpu::schedule::Peel;
use crate::loop_ir::{Access, Nest};

/// In a shorter loop, the ends would have most of the points.
const SHORTEST_LOOP: i128 = 48;

/// `None` if the loop needs no peeling for these lanes, or would not gain by it.
pub(super) fn choose(nest: &Nest, lanes: u32, placement: &Placement) -> Option<Peel> {
    let index = nest.loops.last().filter(|it| it.extent.range().1 >= SHORTEST_LOOP)?;
    let buffer = |access: &Access| placement.context.buffer(access.buffer);
    let length = |access: &&Access| placement.context.hint(&buffer(access).elements()) as i64;
    let streams = global_streams(nest, index, placement);
    let anchor = streams.iter().copied().max_by_key(length);
    let start = anchor.map_or(0.into(), |it| it.flat().with_index(index, &0.into()));
    if proved_lanes(nest, lanes) == lanes && is_aligned(&start, index, lanes) {
        return None;
    }
    let unit = streams.iter().map(|it| sector_elements(buffer(it).dtype)).fold(lanes, u32::max);
    let prologue = start.ceil_div(i64::from(unit)) * i64::from(unit) - &start;

    let mut middle = nest.clone();
    middle.substitute(&[(index.clone(), &prologue + index)]);
    let unproved = |accesses: Vec<&Access>| {
        let offsets =
            accesses.into_iter().map(|it| it.flat().with_index(index, &(&prologue + index)));
        offsets.filter(|it| !is_aligned(it, index, lanes)).unique().collect_vec()
    };
    let tested = unproved(streams);
    // Most lengths that are open turn out to be multiples of a vector.
    let is_open = index.extent.as_constant().is_none();
    let others = moving_accesses(nest, index).filter(|it| is_open && is_consecutive(it, index));
    let likely_aligned = unproved(others.collect());
    Some(Peel { middle, tested, likely_aligned, index: index.clone(), lanes, unit, prologue })
}

/// The accesses that walk global memory in step with `index`, from a start that is known before
/// the loop. What all rows read alike is left out if they can stay in registers, which matters more.
fn global_streams<'n>(nest: &'n Nest, index: &Index, placement: &Placement) -> Vec<&'n Access> {
    let chosen = nest.stmts.iter().flat_map(|it| it.exprs.bound_indices()).collect_vec();
    let is_kept = index.extent.range().1 <= placement.gpu.long_rows.longest.into()
        && moving_accesses(nest, index).any(|access| placement.is_per_row(access));
    let streams = moving_accesses(nest, index).filter(|access| {
        placement.is_global(access.buffer)
            && (!is_kept || placement.is_per_row(access))
            && is_consecutive(access, index)
            && !chosen.iter().any(|chosen| access.index_ids().contains(&chosen.id))
    });
    streams.collect()
}
