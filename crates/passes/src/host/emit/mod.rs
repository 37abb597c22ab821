//! Turns a kernel and its schedule into kernel IR for the host. It decides nothing but which
//! instructions make each load.

mod depthwise;
mod epilogue;
mod gemm;
mod jam;
mod load;
mod micro_kernel;
mod nest;
mod rows;
mod table_permute;
mod tiles;
mod winograd;

use super::schedule::{LoopSchedule, NestSchedule, Schedule};
use crate::emit::{Emitted, KernelBuilder, VectorIteration, evaluate};
use crate::loop_ir::{Context, Item, LoopKernel};
use load::HostLoader;

pub(crate) fn emit(kernel: &LoopKernel, schedule: &Schedule, context: &Context) -> Emitted {
    let builder = match schedule {
        Schedule::Loops(schedule) => emit_loops(kernel, schedule, context),
        Schedule::Gemm(gemm) => gemm.emit(context),
        Schedule::Depthwise(depthwise) => depthwise.emit(context),
        Schedule::Winograd(winograd) => winograd.emit(context),
    };
    builder.finish(1)
}

fn emit_loops<'c>(
    kernel: &LoopKernel,
    schedule: &LoopSchedule,
    context: &'c Context,
) -> KernelBuilder<'c> {
    let (mut builder, nests) =
        (KernelBuilder::for_kernel(kernel, context), &mut schedule.nests.iter());
    emit_items(&mut builder, &kernel.prologue, nests);
    rows::walk(&mut builder, kernel, schedule.row_block.as_ref(), |builder| {
        emit_items(builder, &kernel.body, nests);
    });
    builder
}

fn emit_items(
    builder: &mut KernelBuilder,
    items: &[Item],
    nests: &mut std::slice::Iter<NestSchedule>,
) {
    for item in items {
        match item {
            Item::Nest(nest) => {
                let schedule = nests.next().expect("each nest has a schedule");
                match schedule.unroll_and_jam {
                    Some(rows) => {
                        jam::jammed(nest, rows)
                            .iter()
                            .for_each(|it| nest::emit(builder, it, schedule));
                    }
                    None => nest::emit(builder, nest, schedule),
                }
            }
            Item::Serial(serial) => {
                serial.loops.iter().for_each(|index| builder.open_loop(index));
                let loader = HostLoader::here(builder, VectorIteration::POINT);
                evaluate(builder, &serial.header, &loader, &[]);
                emit_items(builder, &serial.body, nests);
                serial.loops.iter().for_each(|_| builder.code.close());
            }
            Item::Matmul(_) => unreachable!("fusion leaves a matmul alone in its kernel"),
        }
    }
}
