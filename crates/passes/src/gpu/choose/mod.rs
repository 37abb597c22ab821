//! Chooses the schedule of a kernel on a GPU. Each technique has a file.

mod block_shape;
mod cache_reads;
mod copy_atom;
mod gemm;
mod hold_partials;
mod mma_atom;
mod occupancy;
mod operand;
mod pack;
mod peel;
mod privatize;
mod registers;
mod scan_step;
mod shared_memory;
mod split_k;
mod stage_rows;
mod thread_mapping;
mod tuned;
mod vectorize;

use std::collections::BTreeSet;

use gradfuse_ir::Result;
use gradfuse_ir::plan::BufferId;
use itertools::{Itertools, chain};

use super::schedule::step::StepSchedule;
use super::schedule::{
    BlockShape, HeldBuffer, LoopSchedule, Schedule, SharedBuffer, ThreadMapping, mapped_nests,
};
use crate::GemmTuning;
use crate::loop_ir::{Access, Context, Item, LoopKernel, Nest, Role, nests_of};
use crate::target::Gpu;
use crate::target::gpu::MAX_LANES;
pub(crate) use pack::pack_halves;
use registers::Budget;
use shared_memory::SharedAllocator;

/// The most buffers whose elements a thread holds in registers from row to row.
const MAX_HELD: usize = 3;

/// Where a kernel's buffers lie, and which of them it changes.
struct Placement<'c> {
    context: &'c Context,
    gpu: &'c Gpu,
    shared: BTreeSet<BufferId>,
    written: BTreeSet<BufferId>,
    /// The ids of the indices that tell one row from another.
    per_row: Vec<u32>,
}

/// It fails only if `tuning` asks for what cannot be.
pub(crate) fn choose(
    kernel: &mut LoopKernel,
    context: &mut Context,
    gpu: &Gpu,
    tuning: Option<&GemmTuning>,
) -> Result<Schedule> {
    Ok(match kernel.matmul() {
        Some(matmul) => Schedule::Gemm(gemm::choose(matmul, context, gpu, tuning)?.into()),
        None => Schedule::Loops(for_loops(kernel, context, gpu)),
    })
}

/// Shared memory goes to the steps of scans first, then to scratch, then to partial results, then to
/// short rows, and last to copies of inputs.
fn for_loops(kernel: &mut LoopKernel, context: &mut Context, gpu: &Gpu) -> LoopSchedule {
    let mut steps = scan_step::choose_all(&kernel.body, context, gpu);
    let mut allocator = SharedAllocator::with_scratch_of(kernel, &mut steps, context, gpu);
    let mut partials = privatize::partials(kernel, context);
    let holds = hold_partials::suits(kernel, &partials, gpu);
    let mut lanes = MAX_LANES;
    if holds {
        lanes = hold_partials::most_lanes(&partials, context);
        hold_partials::deal_rows(kernel, context);
        allocator.keep_to_one_row();
    } else {
        partials.retain(|partial| partial.reserve(&mut allocator));
    }
    let (threads, is_light) =
        block_shape::threads_per_row(kernel, &steps, &partials, lanes, context, gpu);
    let tiles = stage_rows::reserve(kernel, threads, context, &mut allocator);
    cache_reads::cache_reads(kernel, &tiles, context, &mut allocator);
    let shape = block_shape::with_rows(threads, kernel, &allocator, gpu);
    let row_slot = context.index(i64::from(shape.rows).into());
    kernel.implicit.push(row_slot.clone());
    let (staging, staged) = stage_rows::stage(&tiles, kernel, &row_slot, context, &mut allocator);
    // Such a kernel has few blocks, with long loops over their rows, in which each waits for its loads.
    let wants_two_blocks = is_light
        && !partials.is_empty()
        && kernel.body.iter().all(|item| item.nest().is_some_and(|nest| nest.loops.len() <= 1));
    if !holds {
        partials.drain(..).for_each(|it| it.privatize(kernel, &row_slot, context, &mut allocator));
    }

    let shared = allocator.finish(context);
    let placement = Placement::of(kernel, &shared, context, gpu);
    let mut body = map_body(staging.split(&kernel.body), shape, lanes, &staged, &steps, &placement);
    let hoists_across_rows = hoists_across_rows(kernel, &placement);
    let mapped = mapped_nests(&kernel.body, &steps).into_iter().zip(&body).collect_vec();
    let mut budget = Budget::of(&mapped, shape.threads(), &placement);
    let hold = |partial| hold_partials::hold(partial, kernel, &mut body, &mut budget, context);
    let held = partials.iter().filter_map(hold).collect_vec();
    let has_two_blocks = wants_two_blocks
        && 2 * shape.threads() == gpu.max_threads
        && budget.allows(gpu.max_threads, gpu);

    let placement = Placement::of(kernel, &shared, context, gpu);
    let [prologue, epilogue] = [&kernel.prologue, &kernel.epilogue]
        .map(|items| map_outside_rows(items, shape.threads(), &held, &steps, &placement));
    LoopSchedule {
        shape,
        min_blocks: if has_two_blocks { 2 } else { 1 },
        row_slot,
        shared,
        held,
        staging,
        hoists_across_rows,
        steps,
        nests: [prologue, body, epilogue].concat(),
    }
}

/// The parts of the body are those of `Staging::split`.
fn map_body(
    [before, own, after]: [&[Item]; 3],
    shape: BlockShape,
    most_lanes: u32,
    staged: &BTreeSet<BufferId>,
    steps: &[StepSchedule],
    placement: &Placement,
) -> Vec<ThreadMapping> {
    let of_block = |nest: &Nest, is_hot| {
        thread_mapping::choose(nest, shape.threads(), MAX_LANES, is_hot, placement)
    };
    let of_row = |nest: &Nest, is_hot| {
        // A staged row begins anywhere, and scalars then have the fewest bank conflicts.
        let is_staged = chain(nest.loads(), nest.targets()).any(|it| staged.contains(&it.buffer));
        let lanes = if is_staged { 1 } else { most_lanes };
        thread_mapping::choose(nest, shape.threads_per_row, lanes, is_hot, placement)
    };
    let [before, after] = [before, after].map(|items| map_nests(items, steps, of_block));
    [before, map_nests(own, steps, of_row), after].concat()
}

fn map_outside_rows(
    items: &[Item],
    threads: u32,
    held: &[HeldBuffer],
    steps: &[StepSchedule],
    placement: &Placement,
) -> Vec<ThreadMapping> {
    map_nests(items, steps, |nest, is_outermost| {
        let touches = |buffer| chain(nest.loads(), nest.targets()).any(|it| it.buffer == buffer);
        let is_hot = is_outermost && is_long_copy(nest, threads);
        match held.iter().find(|held| touches(held.buffer)) {
            Some(held) => held.mapping.for_nest(nest),
            None => thread_mapping::choose(nest, threads, MAX_LANES, is_hot, placement),
        }
    })
}

/// `choose` is also told whether a nest is one of the `items` itself.
fn map_nests<'i>(
    items: &'i [Item],
    steps: &[StepSchedule],
    choose: impl Fn(&'i Nest, bool) -> ThreadMapping,
) -> Vec<ThreadMapping> {
    let nests = items.iter().flat_map(|item| {
        let nests = mapped_nests(std::slice::from_ref(item), steps).into_iter();
        nests.map(|nest| choose(nest, item.nest().is_some()))
    });
    nests.collect()
}

/// Whether a nest outside the rows is worth peeling and unrolling.
fn is_long_copy(nest: &Nest, threads: u32) -> bool {
    matches!(&nest.loops[..], [index] if index.extent.range().1 > (4 * threads).into())
        && nest.stmts.iter().all(|stmt| stmt.sink.combiner().is_none())
        && nest.loads().next().is_some()
}

fn hoists_across_rows(kernel: &LoopKernel, placement: &Placement) -> bool {
    let loads = nests_of(&kernel.body).into_iter().flat_map(|nest| nest.loads());
    let held = loads.filter(|it| placement.is_read_only(it.buffer) && !placement.is_per_row(it));
    held.map(|load| load.buffer).unique().count() <= MAX_HELD && !kernel.tasks().rows_each.is(1)
}

impl<'c> Placement<'c> {
    fn of(
        kernel: &LoopKernel,
        shared: &[SharedBuffer],
        context: &'c Context,
        gpu: &'c Gpu,
    ) -> Self {
        let shared = shared.iter().map(|it| it.buffer).collect();
        let per_row = chain(&kernel.rows, [&kernel.tasks().index]).map(|index| index.id).collect();
        Self { context, gpu, shared, written: kernel.written(), per_row }
    }

    fn is_global(&self, buffer: BufferId) -> bool {
        self.context.buffer(buffer).role != Role::Forwarded && !self.shared.contains(&buffer)
    }

    fn is_per_row(&self, access: &Access) -> bool {
        access.index_ids().iter().any(|id| self.per_row.contains(id))
    }

    fn is_read_only(&self, buffer: BufferId) -> bool {
        !self.written.contains(&buffer)
    }
}
