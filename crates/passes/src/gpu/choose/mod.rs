//! Chooses the schedule of a kernel on a GPU. Each technique has a file.

mod block_shape;
mod cache_reads;
mod copy_atom;
mod gemm;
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
mod thread_mapping;
mod tuned;
mod vectorize;

use std::collections::BTreeSet;

use gradfuse_ir::Result;
use gradfuse_ir::plan::BufferId;
use itertools::{Itertools, chain};

use super::schedule::{LoopSchedule, Schedule, mapped_nests};
use crate::GemmTuning;
use crate::loop_ir::{Context, Item, LoopKernel, Role, nests_of};
use crate::target::Gpu;
pub(crate) use pack::pack_operands;
use shared_memory::SharedAllocator;

/// The most buffers whose elements a thread holds in registers from row to row.
const MAX_HELD: usize = 3;

/// Where a kernel's buffers lie, and which of them it changes.
struct Placement<'c> {
    context: &'c Context,
    gpu: &'c Gpu,
    shared: BTreeSet<BufferId>,
    written: BTreeSet<BufferId>,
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

/// Shared memory goes to the steps of scans first, then to scratch, then to partial results, then to copies of inputs.
fn for_loops(kernel: &mut LoopKernel, context: &mut Context, gpu: &Gpu) -> LoopSchedule {
    let mut steps = scan_step::choose_all(&kernel.body, context, gpu);
    let mut allocator = SharedAllocator::with_scratch_of(kernel, &mut steps, context, gpu);
    let partials = privatize::reserve(kernel, context, &mut allocator);
    let threads_per_row = block_shape::threads_per_row(kernel, &steps, &partials, context, gpu);
    cache_reads::cache_reads(kernel, context, &mut allocator);
    let shape = block_shape::with_rows(threads_per_row, kernel, &allocator, gpu);
    let row_slot = context.index(i64::from(shape.rows).into());
    kernel.implicit.push(row_slot.clone());
    partials.iter().for_each(|it| it.privatize(kernel, &row_slot, context, &mut allocator));

    let shared = allocator.finish(context);
    let on_chip = shared.iter().map(|it| it.buffer).collect();
    let placement = Placement { context, gpu, shared: on_chip, written: kernel.written() };
    let mappings = |items: &[Item], threads: u32, is_body: bool| {
        let nests = items.iter().flat_map(|item| {
            let is_hot = is_body && item.nest().is_some();
            mapped_nests(std::slice::from_ref(item), &steps)
                .into_iter()
                .map(move |nest| (nest, is_hot))
        });
        nests
            .map(|(it, is_hot)| thread_mapping::choose(it, threads, is_hot, &placement))
            .collect_vec()
    };
    let nests = chain!(
        mappings(&kernel.prologue, shape.threads(), false),
        mappings(&kernel.body, shape.threads_per_row, true),
        mappings(&kernel.epilogue, shape.threads(), false),
    );
    let nests = nests.collect();
    let hoists_across_rows = hoists_across_rows(kernel, &placement);
    LoopSchedule { shape, row_slot, shared, hoists_across_rows, steps, nests }
}

fn hoists_across_rows(kernel: &LoopKernel, placement: &Placement) -> bool {
    let per_row = chain(&kernel.rows, [&kernel.tasks().index]).map(|index| index.id).collect_vec();
    let loads = nests_of(&kernel.body).into_iter().flat_map(|nest| nest.loads());
    let held = loads.filter(|load| {
        placement.is_read_only(load.buffer)
            && !load.index_ids().iter().any(|it| per_row.contains(it))
    });
    held.map(|load| load.buffer).unique().count() <= MAX_HELD && !kernel.tasks().rows_each.is(1)
}

impl Placement<'_> {
    fn is_global(&self, buffer: BufferId) -> bool {
        self.context.buffer(buffer).role != Role::Forwarded && !self.shared.contains(&buffer)
    }

    fn is_read_only(&self, buffer: BufferId) -> bool {
        !self.written.contains(&buffer)
    }
}
