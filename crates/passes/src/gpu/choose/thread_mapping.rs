//! Thread mapping: binds the loops of a nest to the threads of a row.
//!
//! ```text
//! for r < 256, c < 32 { s[c] = reduce_sum(x[r, c]) }      c on threads 0, 1, .., 7, in vectors of 4
//!                                                         r on every 8th thread, inside that
//! ```
//!
//! Threads are handed out from the innermost loop outwards, so that accesses coalesce. The order in
//! which the loops run is chosen apart from that: the reduced ones go inside, where their sums stay
//! in registers.

use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use super::block_shape::{VECTORS_PER_THREAD, threads_for};
use super::registers::most_points;
use super::vectorize::{proved_lanes, widest_lanes};
use super::{Placement, peel};
use crate::gpu::alignment::moving_accesses;
use crate::gpu::schedule::{LoopGroup, Subgroup, ThreadMapping};
use crate::loop_ir::{Nest, Sink, Stmt, points_of};
use crate::target::gpu::WARP;

/// A loop leaves threads to those around it if they then have this many iterations or more, of
/// which only the last can be partly idle.
const EVEN_ITERATIONS: i128 = 4;

/// An innermost loop that may be this long is a group by itself. It then needs no divisions, and
/// loads that only the loops around it move are made outside.
const LONG_LOOP: i128 = 128;

/// Unrolling stops where a thread would have more expressions than this.
const MAX_UNROLLED_SIZE: usize = 800;

/// Only a nest that `is_hot` is peeled or unrolled. A short prologue or a scan's time step stays plain.
pub(super) fn choose(
    nest: &Nest,
    threads: u32,
    most_lanes: u32,
    is_hot: bool,
    placement: &Placement,
) -> ThreadMapping {
    let is_on_chip = |buffer| !placement.is_global(buffer);
    let points = most_points(nest, placement.context, is_on_chip);
    let lanes = widest_lanes(nest, placement.context, is_on_chip).min(most_lanes);
    let mut mapping = mapped(nest, threads, lanes.min(points), is_hot, placement);
    if let Some(last) = mapping.groups.last() {
        let vectors = if is_hot { VECTORS_PER_THREAD.min(points / mapping.lanes) } else { 1 };
        let unrolled = |most| unrolled(nest, most, last.subgroup, vectors, placement);
        mapping.unrolled = unrolled(last.iterations().range().1);
        mapping.unrolled_ends = mapping.peel.as_ref().and_then(|it| unrolled(it.most_in_ends()));
    }
    mapping
}

fn mapped(
    nest: &Nest,
    threads: u32,
    mut lanes: u32,
    is_hot: bool,
    placement: &Placement,
) -> ThreadMapping {
    let points = points_of(&nest.loops);
    while lanes > 1 && points.range().1 <= (threads * lanes / 2).into() {
        lanes /= 2;
    }
    // Where a loop begins in memory is known only inside all the others. It decides which thread
    // gets a point, which must not change while a group adds onto memory.
    if is_hot
        && let Some(peel) = peel::choose(nest, lanes, placement)
        && let (mapping, false) = arranged(nest, threads, lanes, true)
        && mapping.groups.last().is_some_and(|group| group.has_innermost)
    {
        return ThreadMapping { peel: Some(peel), ..mapping };
    }
    let is_long = nest.loops.last().is_some_and(|index| index.extent.range().1 >= LONG_LOOP);
    arranged(nest, threads, proved_lanes(nest, lanes), is_long && is_hot).0
}

/// Also tells whether some group adds onto memory, which only one thread may do.
fn arranged(nest: &Nest, threads: u32, lanes: u32, innermost_apart: bool) -> (ThreadMapping, bool) {
    let mut groups = grouped(nest, lanes, innermost_apart);

    // Where the statements disagree, the nest's own order has inside all that it needs there.
    let own_order = (0..groups.len()).collect_vec();
    let reducers = |&group: &usize| groups[group].reduced_by.iter().filter(|&&it| it).count();
    let sorted = own_order.iter().copied().sorted_by_key(reducers).collect_vec();
    let is_left_outside = |order: &[usize], position: usize| {
        let reduces = |group: &usize, stmt: usize| groups[*group].reduced_by[stmt];
        (0..nest.stmts.len()).any(|stmt| {
            reduces(&order[position], stmt) && !order[position..].iter().all(|it| reduces(it, stmt))
        })
    };
    let agree = (0..groups.len()).all(|position| !is_left_outside(&sorted, position));
    let order = if agree { sorted } else { own_order };
    // A scatter's threads resolve their collisions along the last group alone.
    let scatters = matches!(nest.stmts[0].sink, Sink::Scatter { .. });
    let collides = |at: usize| scatters && groups[at].reduced_by[0] && order.last() != Some(&at);
    let is_serial = |at| collides(at) || (!agree && is_left_outside(&order, at));
    let is_serial = (0..groups.len()).map(is_serial).collect_vec();
    assign_threads(&mut groups, &is_serial, threads);

    let ranked = groups.into_iter().enumerate();
    let ranked = ranked.sorted_by_key(|(group, _)| order.iter().position(|it| it == group));
    let groups = ranked.map(|(_, group)| group).collect();
    let mapping = ThreadMapping { groups, lanes, peel: None, unrolled: None, unrolled_ends: None };
    (mapping, is_serial.contains(&true))
}

/// The groups in the order of their innermost loops.
fn grouped(nest: &Nest, lanes: u32, innermost_apart: bool) -> Vec<LoopGroup> {
    let mut groups: Vec<LoopGroup> = Vec::new();
    for index in nest.loops.iter().rev() {
        let reduces = |stmt: &Stmt| {
            let target = stmt.sink.combiner().and(stmt.sink.target());
            target.is_some_and(|to| !to.flat().depends_on(index))
        };
        let reduced_by = nest.stmts.iter().map(reduces).collect_vec();
        let has_innermost = groups.is_empty();
        let extent = index.extent.floor_div(if has_innermost { i64::from(lanes) } else { 1 });
        let index = Index { id: index.id, extent };
        let mut joinable = groups.iter_mut().filter(|it| !(innermost_apart && it.has_innermost));
        match joinable.find(|group| group.reduced_by == reduced_by) {
            Some(group) => group.loops.insert(0, index),
            None => {
                let subgroup = Subgroup { stride: 1, width: 1 };
                groups.insert(
                    0,
                    LoopGroup { loops: vec![index], subgroup, has_innermost, reduced_by },
                );
            }
        }
    }
    groups
}

fn assign_threads(groups: &mut [LoopGroup], is_serial: &[bool], threads: u32) {
    let mut stride = 1;
    for position in (0..groups.len()).rev().filter(|&position| !is_serial[position]) {
        let outer = (0..position).filter(|&outer| !is_serial[outer]);
        let outer_iterations: Dim = outer.map(|outer| groups[outer].iterations()).product();
        // A warp needs no barrier to reduce, and is enough to coalesce.
        let (free, group) = (threads / stride, &mut groups[position]);
        let is_warp_enough =
            outer_iterations.range().0 >= EVEN_ITERATIONS * i128::from(free / WARP);
        let limit = if is_warp_enough { free.min(WARP) } else { free };
        group.subgroup =
            Subgroup { stride, width: threads_for(group.iterations().range().1, limit) };
        stride *= group.subgroup.width;
    }
}

/// A thread's share of at `most` so many iterations, or `None` if they stay a loop.
fn unrolled(
    nest: &Nest,
    most: i128,
    subgroup: Subgroup,
    most_vectors: u32,
    placement: &Placement,
) -> Option<u32> {
    let count = u32::try_from(most).ok()?.div_ceil(subgroup.width);
    let buffers = moving_accesses(nest, nest.loops.last()?).map(|access| access.buffer);
    let loads = buffers.filter(|&buffer| placement.is_read_only(buffer)).unique().count();
    let size: usize = nest.stmts.iter().map(|stmt| stmt.exprs.all().len()).sum();
    let is_small = count <= most_vectors
        && loads * count as usize <= placement.gpu.unrolled_loads
        && size * count as usize <= MAX_UNROLLED_SIZE;
    (count <= 1 || is_small).then_some(count)
}
