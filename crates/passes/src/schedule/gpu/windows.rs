//! Copies parts of inputs to shared memory, in whole sectors, and has the nests read them there.
//!
//! That pays for what every row reads, such as a norm's scale, and for what a row reads out of
//! order, such as the source of a strided slice.

use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Atom, Dim, Index};
use itertools::Itertools;

use super::hoist::indices_of;
use super::scratch::{Owner, Room};
use super::width::{is_consecutive, is_multiple, sector_elements};
use crate::fuse::{Fused, Item};
use crate::loops::{Access, Buffer, Context, Expr, Role, Sink, points_of};

/// A nest with fewer points would wait longer at the barrier than for its loads.
const FEWEST_POINTS: i128 = 32;

/// The most elements that are copied for each point of the nest.
const SPARSEST: i128 = 8;

/// The elements `start..start + length` of a buffer.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Window {
    buffer: BufferId,
    start: Dim,
    length: Dim,
    capacity: i64,
}

pub(super) fn stage(fused: &mut Fused, context: &mut Context, room: &mut Room) {
    let has_many_rows = fused.rows_per_task.range().1 > 1;
    let mut copies: HashMap<Window, Option<BufferId>> = HashMap::new();
    let mut for_each_row = Vec::new();
    for item in &mut fused.body {
        let Item::Nest(nest) = item else { continue };
        let Some(innermost) = nest.loops.last() else { continue };
        let known = fused.rows.iter().chain(&nest.loops).map(|index| index.id).collect_vec();
        for access in nest.stages.iter_mut().flat_map(|stage| stage.formula.loads_mut()) {
            let is_plain = access.index[0].depends_on(innermost)
                && indices_of(access).iter().all(|id| known.contains(id));
            let window = is_plain.then(|| Window::around(access, &nest.loops, context));
            let Some(window) = window.flatten() else { continue };
            // Rows of odd length are aligned differently from what they all read.
            let is_odd =
                !is_multiple(&innermost.extent, sector_elements(context.buffer(access.buffer)));
            let is_shared =
                (has_many_rows || (is_odd && !fused.rows.is_empty())) && !window.depends_on_row();
            if !is_shared && is_consecutive(access, innermost) {
                continue;
            }
            let (owner, items) = match is_shared {
                true => (Owner::Block, &mut fused.prologue),
                false => (Owner::Team, &mut for_each_row),
            };
            let copy = copies.entry(window.clone());
            if let Some(copy) = *copy.or_insert_with(|| window.copy(owner, items, context, room)) {
                (access.buffer, access.index) = (copy, vec![&access.index[0] - &window.start]);
            }
        }
    }
    fused.body.splice(0..0, for_each_row);
}

impl Window {
    /// The sectors that hold all that `access` reads in these loops, unless it skips most of them.
    fn around(access: &Access, loops: &[Index], context: &Context) -> Option<Self> {
        let buffer = context.buffer(access.buffer);
        // Other buffers can have elements that nothing has written.
        let is_complete = matches!(buffer.role, Role::Input(_) | Role::Constant(_) | Role::Kept(_));
        let points = points_of(loops);
        let is_open = points.any_atom(&mut |atom| matches!(atom, Atom::Symbol(_)));
        let moves = |dim: &Dim| loops.iter().any(|index| dim.depends_on(index));
        let (moving, base) = access.index[0].partition(|term| moves(&term.clone().into()));
        let ((low, high), points) = (moving.range(), points.range().1);
        let is_dense = high.saturating_sub(low) < points.saturating_mul(SPARSEST);
        if !is_complete || is_open || points < FEWEST_POINTS || !is_dense {
            return None;
        }

        let sector = i64::from(sector_elements(buffer));
        let width = i64::from(i32::try_from(high - low + 1).ok()?);
        let first = base + i64::try_from(low).ok()?;
        let slack = if is_multiple(&first, sector as u32) { 0 } else { sector - 1 };
        let capacity = (width + slack + sector - 1) / sector * sector;
        let start = first.greatest(0).floor_div(sector) * sector;
        let end = ((first + width).ceil_div(sector) * sector).least(buffer.elements());
        // A row that a guard rules out altogether copies nothing.
        let limits = access.guards.iter().filter(|it| !moves(it)).map(|it| (it + 1) * capacity);
        let length = limits.fold((end - &start).least(capacity), |length, it| length.least(it));
        Some(Self { buffer: access.buffer, start, length, capacity })
    }

    fn depends_on_row(&self) -> bool {
        self.start.has_indices() || self.length.has_indices()
    }

    /// Adds the item that makes a copy, if there is room for one.
    fn copy(
        &self,
        owner: Owner,
        items: &mut Vec<Item>,
        context: &mut Context,
        room: &mut Room,
    ) -> Option<BufferId> {
        let dtype = context.buffer(self.buffer).dtype;
        let buffer = Buffer { dtype, shape: vec![self.capacity.into()], role: Role::Scratch };
        room.claim(&buffer, owner).then(|| {
            let copy = context.add_buffer(dtype, buffer.shape, buffer.role);
            room.admit(copy, owner);
            let index = context.index(self.length.clone());
            let from = Expr::Load(Access::new(self.buffer, vec![&self.start + &index]));
            let to = Sink::Store(Access::new(copy, vec![Dim::from(&index)]));
            items.push(Item::single_stage(vec![index], from, dtype, to));
            copy
        })
    }
}
