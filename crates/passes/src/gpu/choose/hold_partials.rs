//! Register promotion of a task's partial results, where they are as long as a row and would crowd
//! shared memory. A thread adds onto its own columns in registers, and stores them after the last row.
//!
//! ```text
//! parallel r { for c { p[task, c] <- .. } }      parallel r { for c { held[c] <- .. } }
//!                                                for c { p[task, c] = held[c] }
//! ```
//!
//! A thread must have the same columns in every row, though a peeled loop begins at the row's first
//! whole sector. So the rows are dealt to the tasks in turn, whose count makes them aligned alike.

use gradfuse_ir::Dim;
use itertools::Itertools;

use super::privatize::Partial;
use super::registers::{Budget, of_vectors};
use crate::gpu::alignment::{is_multiple, vector_lanes};
use crate::gpu::schedule::{HeldBuffer, Peel, ThreadMapping};
use crate::loop_ir::{
    Access, Context, Item, LoopKernel, Nest, Role, Sink, Spread, Stmt, point_at, points_of,
};
use crate::target::Gpu;
use crate::target::gpu::{MAX_LANES, ROW_PERIOD};

/// Whether the rows are long, and one loop adds each of `partials` element by element.
pub(super) fn suits(kernel: &LoopKernel, partials: &[Partial], gpu: &Gpu) -> bool {
    let tasks = kernel.tasks();
    let adds_columns = |partial: &Partial| {
        let Some((_, nest, to)) = adding_nest(kernel, partial) else { return false };
        let [column] = &nest.loops[..] else { return false };
        matches!(partial.stmt.sink, Sink::Reduce { .. })
            && *to.flat() == &column.extent * &tasks.index + column
            && gpu.long_rows.has_length(&column.extent)
            && is_multiple(&(&column.extent * &tasks.index.extent), ROW_PERIOD)
    };
    !partials.is_empty()
        && partials.iter().all(adds_columns)
        && matches!(tasks.spread, Spread::Consecutive)
        && !kernel.rows.is_empty()
        && kernel.body.iter().all(|item| item.nest().is_some())
}

/// With more, each store of the partial results would use only part of its sectors.
pub(super) fn most_lanes(partials: &[Partial], context: &Context) -> u32 {
    let dtypes = partials.iter().map(|partial| context.buffer(partial.buffer).dtype);
    dtypes.map(vector_lanes).fold(MAX_LANES, u32::min)
}

/// A grid-stride loop: task `t` of `T` takes the rows `t`, `t + T`, and so on.
pub(super) fn deal_rows(kernel: &mut LoopKernel, context: &mut Context) {
    let (task, count) = (kernel.tasks().index.clone(), points_of(&kernel.rows));
    let turn = context.index((&count - &task).ceil_div(&task.extent));
    let rows = std::mem::replace(&mut kernel.rows, vec![turn.clone()]);
    let shape = rows.iter().map(|row| row.extent.clone()).collect_vec();
    let point = point_at(&task.extent * &turn + &task, &shape);
    let digits = rows.into_iter().zip(point).collect_vec();
    kernel.body.iter_mut().for_each(|item| item.substitute(&digits));
    kernel.tasks.as_mut().expect("`assign_tasks` has run").spread = Spread::Dealt;
}

/// Moves a partial result to registers, unless a thread's columns are too many or change with the
/// row. `mappings` are those of the body.
pub(super) fn hold(
    partial: &Partial,
    kernel: &mut LoopKernel,
    mappings: &mut [ThreadMapping],
    budget: &mut Budget,
    context: &mut Context,
) -> Option<HeldBuffer> {
    let (position, nest, to) = adding_nest(kernel, partial)?;
    let (column, to, mapping) = (nest.loops[0].clone(), to.clone(), mappings[position].clone());
    let is_steady = |peel: &Peel| {
        peel.tested.is_empty() && !kernel.rows.iter().any(|row| peel.prologue.depends_on(row))
    };
    let dtype = context.buffer(partial.buffer).dtype;
    let suits = mapping.unrolled_lanes().is_some() && mapping.peel.as_ref().is_none_or(is_steady);
    if !suits || !budget.take(of_vectors(&mapping, dtype)) {
        return None;
    }

    let buffer = context.add_buffer(dtype, vec![column.extent.clone()], Role::Scratch);
    let held = Access::new(buffer, vec![Dim::from(&column)]);
    kernel.body[position].update_accesses(&mut |access| {
        if *access == to {
            *access = held.clone();
        }
    });
    mappings[position] = mapping.for_nest(kernel.body[position].nest()?);
    partial.remove_clearing(kernel);
    let clearing = partial.stmt.initializer(held.clone());
    kernel.prologue.push(Item::single(vec![column.clone()], clearing));
    let storing = Stmt::copy(held, Sink::Store(to), &partial.stmt.provenance.own(), context);
    kernel.epilogue.push(Item::single(vec![column], storing));
    Some(HeldBuffer { buffer, mapping })
}

/// The position in the body of the only statement that adds to `partial`, its nest and its target.
fn adding_nest<'k>(
    kernel: &'k LoopKernel,
    partial: &Partial,
) -> Option<(usize, &'k Nest, &'k Access)> {
    let nests = kernel.body.iter().enumerate().filter_map(|(at, item)| Some((at, item.nest()?)));
    let targets = nests.flat_map(|(at, nest)| nest.targets().map(move |to| (at, nest, to)));
    targets.filter(|(.., to)| to.buffer == partial.buffer).exactly_one().ok()
}
