//! Turns a kernel and its schedule into kernel IR for a GPU. It decides nothing, but works out where
//! barriers must go.

mod access;
mod block;
mod block_reduction;
mod gemm;
mod hoist;
mod nest;
mod peel;
mod scan_step;
mod scatter;
mod subgroup;

use std::slice::Iter;

use gradfuse_ir::kernel::Register;

use super::schedule::{BlockShape, LoopSchedule, Schedule, SharedBuffer, ThreadMapping, step_of};
use crate::emit::{Emitted, KernelBuilder, VectorIteration, evaluate};
use crate::loop_ir::{Context, Footprint, Item, LoopKernel, Role};
use access::GpuLoader;
use block::ThreadBlock;
use hoist::HoistScope;

/// One launch, or two for a split-K GEMM.
pub(crate) fn emit(kernel: &LoopKernel, schedule: &Schedule, context: &Context) -> Vec<Emitted> {
    match schedule {
        Schedule::Loops(schedule) => vec![emit_loops(kernel, schedule, context)],
        Schedule::Gemm(gemm) => gemm.emit(context),
    }
}

fn emit_loops(kernel: &LoopKernel, schedule: &LoopSchedule, context: &Context) -> Emitted {
    let (shape, mappings) = (schedule.shape, &mut schedule.nests.iter());
    let mut builder = KernelBuilder::for_kernel(kernel, context);
    builder.divides_narrowly = true;
    schedule.shared.iter().for_each(|shared| allocate(&mut builder, shared, shape));
    let (always, slot) = (builder.code.truth(), shape.across_rows().rank(&mut builder.code));
    builder.bind(&schedule.row_slot, slot);

    let mut block = ThreadBlock::new(builder, shape.united(), &schedule.steps);
    schedule.held.iter().for_each(|held| block.hold(held));
    emit_items(&mut block, &kernel.prologue, mappings, always);
    block.synchronize_for(&Footprint::of(&kernel.body));
    block.shape = shape;
    emit_rows(&mut block, kernel, schedule, mappings);
    block.shape = shape.united();
    // Rows of one thread pass no barriers, so nothing tells that they are done.
    block.in_flight.add(Footprint::of(&kernel.body));
    emit_items(&mut block, &kernel.epilogue, mappings, always);
    let mut emitted = block.builder.finish(shape.threads());
    emitted.kernel.min_blocks = schedule.min_blocks;
    emitted
}

fn allocate(builder: &mut KernelBuilder, shared: &SharedBuffer, shape: BlockShape) {
    let rows = shared.owner.copies(shape.rows);
    let memory = builder.local(builder.context.buffer(shared.buffer).dtype, shared.stride * rows);
    let code = &mut builder.code;
    let (copy, stride) =
        (BlockShape { rows, ..shape }.across_rows().rank(code), code.index(shared.stride));
    let origin = code.multiply(copy, stride);
    builder.put(shared.buffer, memory, origin);
}

fn emit_rows(
    block: &mut ThreadBlock,
    kernel: &LoopKernel,
    schedule: &LoopSchedule,
    mappings: &mut Iter<ThreadMapping>,
) {
    let (shape, (start, length)) =
        (block.shape, block.builder.task_rows(&kernel.rows, kernel.tasks()));
    let code = &mut block.builder.code;
    let always = code.truth();
    let (position, is_active) = match shape.threads_per_row {
        1 => (shape.across_rows().open_divergent(code, length), always),
        _ => shape.across_rows().open_uniform(code, length, always),
    };
    let row = code.add(start, position);
    block.builder.bind_digits(&kernel.rows, row);
    let [before, own, after] = schedule.staging.split(&kernel.body);
    block.shape = shape.united();
    emit_items(block, before, mappings, always);
    block.shape = shape;
    let code = &mut block.builder.code;
    block.scope = Some(HoistScope::of_row(code, kernel, schedule.hoists_across_rows, is_active));
    emit_items(block, own, mappings, is_active);
    block.scope = None;
    block.shape = shape.united();
    emit_items(block, after, mappings, always);
    block.shape = shape;

    // Rows have only scratch memory and partial results in common.
    let is_scratch = |buffer| block.builder.context.buffer(buffer).role == Role::Scratch;
    let is_shared = !kernel.prologue.is_empty() || block.in_flight.buffers().any(is_scratch);
    if is_shared && kernel.tasks().rows_each.range().1 > shape.rows.into() {
        block.synchronize();
    }
    block.builder.code.close();
}

/// Threads that have no row still come to every barrier, but not with `is_active`.
fn emit_items(
    block: &mut ThreadBlock,
    items: &[Item],
    mappings: &mut Iter<ThreadMapping>,
    is_active: Register,
) {
    for item in items {
        let footprint = Footprint::of([item]);
        block.synchronize_for(&footprint);
        match item {
            Item::Nest(nest) => {
                block.in_flight.add(footprint);
                nest::emit(block, nest, mappings.next().expect("each nest has one"), is_active);
            }
            Item::Serial(serial) if let Some(step) = step_of(serial, block.steps) => {
                scan_step::emit(&mut block.builder, step, block.shape.threads_per_row, is_active);
                block.in_flight.add(footprint);
            }
            Item::Serial(serial) => {
                let (earlier, scope) = (std::mem::take(&mut block.in_flight), block.scope.take());
                serial.loops.iter().for_each(|index| block.builder.open_loop(index));
                let loader = GpuLoader::new(VectorIteration::POINT);
                evaluate(&mut block.builder, &serial.header, &loader, &[]);
                block.in_flight.add(Footprint::of_loads(&serial.header));
                emit_items(block, &serial.body, mappings, is_active);
                if !serial.loops.is_empty() {
                    block.synchronize();
                }
                serial.loops.iter().for_each(|_| block.builder.code.close());
                // The barriers of a loop that runs no times wait for nothing.
                block.in_flight.add(earlier);
                block.scope = scope;
            }
            Item::Matmul(_) => unreachable!("fusion leaves a matmul alone in its kernel"),
        }
    }
}
