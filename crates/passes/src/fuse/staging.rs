//! Has each step of a scan load what the next one reads, into scratch memory with two halves. A
//! GPU runs a sample on too few threads to hide the wait for global memory in any other way.

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use super::{Item, Nest, all_nests};
use crate::loops::{Access, Context, Role, Sink, Stage, points_of, position_in, substituted};

/// The halves must fit in shared memory, or reading them would take as long.
const MAX_POINTS: i64 = 1024;

/// A smaller buffer stays in the nearest cache.
const LEAST_ELEMENTS: f64 = 4096.0;

/// `items` are the body of a kernel.
pub(super) fn stage_scans(items: &mut [Item], context: &mut Context) {
    for scan in items {
        let Item::Sequence { items, .. } = scan else { continue };
        let Some(position) = items.iter().position(|item| item.nest().is_none()) else { continue };
        if let Item::Sequence { loops, items: step, .. } = &mut items[position] {
            let first_loads = stage_step(&loops[0], step, context);
            items.splice(position..position, first_loads.into_iter().map(Item::Nest));
        }
    }
}

/// Gives the nests that load for the first turn.
fn stage_step(turn: &Index, step: &mut [Item], context: &mut Context) -> Vec<Nest> {
    let stages = all_nests(step).into_iter().flat_map(|nest| &nest.stages);
    let written = stages.filter_map(|stage| Some(stage.sink.target()?.buffer)).collect_vec();
    let mut staged: Vec<Staged> = Vec::new();
    for (position, item) in step.iter_mut().enumerate() {
        let Item::Nest(Nest { loops, stages }) = item else { continue };
        let points = points_of(loops);
        let is_plain = |stage: &Stage| {
            matches!(stage.sink, Sink::Store(_) | Sink::Reduce { .. })
                && stage.formula.bound_indices().next().is_none()
        };
        if points.as_constant().is_none_or(|it| it > MAX_POINTS) || !stages.iter().all(is_plain) {
            continue;
        }

        for load in stages.iter_mut().flat_map(|stage| stage.formula.loads_mut()) {
            let buffer = context.buffer(load.buffer);
            let is_far = context.hint(&buffer.elements()) >= LEAST_ELEMENTS;
            let is_ready = load.guards.is_empty() && !written.contains(&load.buffer);
            if !(is_far && is_ready && load.index[0].depends_on(turn)) {
                continue;
            }
            let known = staged.iter().position(|it| it.holds(load, loops)).unwrap_or_else(|| {
                let dtype = context.buffer(load.buffer).dtype;
                let halves = context.add_buffer(dtype, vec![&points * 2], Role::Scratch);
                staged.push(Staged { position, loops: loops.clone(), from: load.clone(), halves });
                staged.len() - 1
            });
            *load = staged[known].renamed(&staged[known].slot(&turn.into()), loops);
        }
    }

    let mut first_loads = Vec::new();
    for (position, group) in &staged.iter().chunk_by(|it| it.position) {
        let Item::Nest(nest) = &mut step[position] else { unreachable!("its loads were staged") };
        let copies =
            |it: &Staged| [0.into(), Dim::from(turn) + 1].map(|at| it.copy(turn, &at, context));
        let (first, next): (_, Vec<_>) = group.map(|it| copies(it).into()).unzip();
        // A nest makes all its loads before its stores, so these overlap with its arithmetic.
        nest.stages.splice(0..0, next);
        first_loads.push(Nest { loops: nest.loops.clone(), stages: first });
    }
    first_loads
}

/// A load, in the terms of the first nest that has it.
struct Staged {
    position: usize,
    loops: Vec<Index>,
    from: Access,
    halves: BufferId,
}

impl Staged {
    fn holds(&self, load: &Access, loops: &[Index]) -> bool {
        self.loops.iter().map(|it| &it.extent).eq(loops.iter().map(|it| &it.extent))
            && self.renamed(&self.from, loops) == *load
    }

    fn renamed(&self, access: &Access, loops: &[Index]) -> Access {
        let names = self.loops.iter().cloned().zip(loops.iter().map(Dim::from)).collect_vec();
        Access::new(access.buffer, vec![substituted(&access.index[0], &names)])
    }

    /// Where the turn `at` finds its element. The remainder is taken anew for each `at`, since one
    /// that is simplified for the turns of a short scan is wrong past their end.
    fn slot(&self, at: &Dim) -> Access {
        let half = at.modulo(2) * points_of(&self.loops);
        Access::new(self.halves, vec![half + position_in(&self.loops)])
    }

    /// The stage that loads for the turn `at`, if there is such a turn.
    fn copy(&self, turn: &Index, at: &Dim, context: &Context) -> Stage {
        let mut from = Access::new(self.from.buffer, vec![self.from.index[0].with_index(turn, at)]);
        from.guards.push(&turn.extent - at - 1);
        Stage::moving(from, context.buffer(self.halves).dtype, Sink::Store(self.slot(at)))
    }
}
