//! Cached reads: parts of inputs are copied to shared memory in whole sectors, and read there. That
//! pays for what every row reads, such as a norm's scale, and for what a row reads out of order.
//!
//! ```text
//! for c < 64 { y[r, c] = x[r, 3 * c] }      for j < 192 { shared[j] = x[r, j] }
//!                                           for c < 64 { y[r, c] = shared[3 * c] }
//! ```

use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Atom, Dim, Index};
use itertools::Itertools;

use super::shared_memory::SharedAllocator;
use super::stage_rows::Tile;
use crate::gpu::alignment::{is_consecutive, is_multiple, sector_elements};
use crate::gpu::schedule::Owner;
use crate::loop_ir::{
    Access, Buffer, Context, Item, LoopKernel, Provenance, Role, Sink, Stmt, points_of,
};
use crate::target::gpu::WARP;

/// A nest with fewer points would wait longer at the barrier than for its loads.
const FEWEST_POINTS: i128 = WARP as i128;

/// The most elements that are copied for each point of the nest.
const SPARSEST: i128 = 8;

/// The elements `start..start + length` of a buffer.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Span {
    buffer: BufferId,
    start: Dim,
    length: Dim,
    capacity: i64,
    /// Then it is all that a bound on the loops allows, which is too much to copy for each row.
    is_open: bool,
}

/// Beside rows that are staged in `tiles`, even a scalar takes much of the traffic if each nest loads
/// it again. Then it is cached too.
pub(super) fn cache_reads(
    kernel: &mut LoopKernel,
    tiles: &[Tile],
    context: &mut Context,
    allocator: &mut SharedAllocator,
) {
    let has_many_rows = kernel.tasks().rows_each.range().1 > 1;
    let mut copies: HashMap<Span, Option<BufferId>> = HashMap::new();
    let mut for_each_row = Vec::new();
    let is_staged = |load: &Access| tiles.iter().any(|tile| tile.buffer == load.buffer);
    for item in &mut kernel.body {
        let Item::Nest(nest) = item else { continue };
        let Some(innermost) = nest.loops.last() else { continue };
        let known = kernel.rows.iter().chain(&nest.loops).map(|index| index.id).collect_vec();
        for Stmt { exprs, provenance, .. } in &mut nest.stmts {
            for load in exprs.loads_mut() {
                let is_beside_tiles = !tiles.is_empty() && !is_staged(load);
                let is_plain = (is_beside_tiles || load.flat().depends_on(innermost))
                    && load.index_ids().iter().all(|id| known.contains(id));
                let span =
                    is_plain.then(|| Span::around(load, &nest.loops, is_beside_tiles, context));
                let Some(span) = span.flatten() else { continue };
                // Rows of odd length are aligned differently from what they all read.
                let sector = sector_elements(context.buffer(load.buffer).dtype);
                let are_odd = !is_multiple(&innermost.extent, sector) && !kernel.rows.is_empty();
                let (owner, items) = match (has_many_rows || are_odd) && !span.depends_on_row() {
                    true => (Owner::Block, &mut kernel.prologue),
                    false
                        if span.is_open
                            || (is_consecutive(load, innermost) && !is_beside_tiles) =>
                    {
                        continue;
                    }
                    false => (Owner::Row, &mut for_each_row),
                };
                let make = || span.copy(owner, items, provenance, context, allocator);
                if let Some(copy) = *copies.entry(span.clone()).or_insert_with(make) {
                    (load.buffer, load.index) = (copy, vec![load.flat() - &span.start]);
                }
            }
        }
    }
    kernel.body.splice(0..0, for_each_row);
}

impl Span {
    /// The sectors that hold all that `load` reads in these loops, unless it skips most of them.
    fn around(
        load: &Access,
        loops: &[Index],
        is_beside_tiles: bool,
        context: &Context,
    ) -> Option<Self> {
        let buffer = context.buffer(load.buffer);
        // Other buffers can have elements that nothing has written.
        let is_complete = matches!(buffer.role, Role::Input(_) | Role::Constant(_) | Role::Kept(_));
        let points = points_of(loops);
        let is_open = points.any_atom(&mut |atom| matches!(atom, Atom::Symbol(_)));
        let moves = |dim: &Dim| loops.iter().any(|index| dim.depends_on(index));
        let (moving, base) = load.flat().partition(|term| moves(&term.clone().into()));
        let ((low, high), points) = (moving.range(), points.range().1);
        let is_dense = high.saturating_sub(low) < points.saturating_mul(SPARSEST);
        if !is_complete || (points < FEWEST_POINTS && !is_beside_tiles) || !is_dense {
            return None;
        }

        let sector = i64::from(sector_elements(buffer.dtype));
        let width = i64::from(i32::try_from(high - low + 1).ok()?);
        let first = base + i64::try_from(low).ok()?;
        let slack = if is_multiple(&first, sector as u32) { 0 } else { sector - 1 };
        let capacity = (width + slack + sector - 1) / sector * sector;
        let start = first.greatest(0).floor_div(sector) * sector;
        let end = ((first + width).ceil_div(sector) * sector).least(buffer.elements());
        // A row that a guard rules out altogether copies nothing.
        let limits = load.guards.iter().filter(|it| !moves(it)).map(|it| (it + 1) * capacity);
        let length = limits.fold((end - &start).least(capacity), |length, it| length.least(it));
        Some(Self { buffer: load.buffer, start, length, capacity, is_open })
    }

    fn depends_on_row(&self) -> bool {
        self.start.has_indices() || self.length.has_indices()
    }

    /// Adds the item that makes a copy, if there is room for one.
    fn copy(
        &self,
        owner: Owner,
        items: &mut Vec<Item>,
        provenance: &Provenance,
        context: &mut Context,
        allocator: &mut SharedAllocator,
    ) -> Option<BufferId> {
        let (dtype, shape) = (context.buffer(self.buffer).dtype, vec![self.capacity.into()]);
        let buffer = Buffer { dtype, shape, role: Role::Scratch, encoding: None };
        allocator.reserve(&buffer, owner).then(|| {
            let copy = context.add_buffer(dtype, buffer.shape, buffer.role);
            allocator.place(copy, owner);
            let index = context.index(self.length.clone());
            let from = Access::new(self.buffer, vec![&self.start + &index]);
            let to = Sink::Store(Access::new(copy, vec![Dim::from(&index)]));
            items.push(Item::single(vec![index], Stmt::copy(from, to, provenance, context)));
            copy
        })
    }
}
