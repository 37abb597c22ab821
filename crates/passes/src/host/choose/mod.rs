//! Chooses the schedule of a kernel on the host. Each technique has a file.

mod depthwise;
mod epilogue;
mod gemm;
mod jam;
mod micro_tile;
mod prefetch;
mod row_blocks;
mod row_tiles;
mod streaming;
mod vectorize;
mod winograd;

use itertools::{chain, izip};

pub(super) use micro_tile::micro_tile;
pub(crate) use row_blocks::{block_rows, order_rows};

use super::pack::WINOGRAD;
use super::schedule::{LoopSchedule, NestSchedule, RowBlock, Schedule};
use crate::loop_ir::{Context, Item, LoopKernel, MatmulForm, Nest, nests_of};
use crate::target::{Host, MachineModel};

pub(crate) fn choose(
    kernel: &LoopKernel,
    context: &mut Context,
    machine: &MachineModel,
    host: &Host,
) -> Schedule {
    let Some(matmul) = kernel.matmul().cloned() else {
        return Schedule::Loops(for_loops(kernel, context, host));
    };
    match matmul.form {
        MatmulForm::Gemm if context.buffer(matmul.rhs.buffer).encoding == Some(WINOGRAD) => {
            Schedule::Winograd(winograd::choose(matmul, context, host).into())
        }
        MatmulForm::Gemm => {
            // A worker is likely to run a strand's tasks alone, which is quicker if they are few.
            let has_strands = kernel.turns.as_ref().is_some_and(|it| it.strand != it.count);
            let most_tasks = if has_strands { host.cores } else { machine.fusion.max_tasks };
            Schedule::Gemm(gemm::choose(matmul, most_tasks, context, host).into())
        }
        MatmulForm::Depthwise => {
            Schedule::Depthwise(depthwise::choose(matmul, context, machine, host).into())
        }
    }
}

fn for_loops(kernel: &LoopKernel, context: &Context, host: &Host) -> LoopSchedule {
    let row_block = kernel
        .implicit
        .first()
        .map(|last| RowBlock { size: last.extent.clone(), last: last.clone() });
    let rows_at_once = row_block.as_ref().map_or(1.into(), |block| block.size.clone());
    let prefetches = prefetch::prefetches(kernel, &rows_at_once, context, host);
    let write_only = streaming::write_only_buffers(kernel, context);

    let for_nest = |nest: &Nest, prefetches| {
        let vectors = row_tiles::of_nest(nest, context, host)
            .unwrap_or_else(|| vectorize::paired(nest, context, host));
        match jam::factor(nest, host) {
            Some(rows) => {
                NestSchedule { unroll_and_jam: Some(rows), ..NestSchedule::plain(vectors) }
            }
            None => {
                let streaming = streaming::of_nest(nest, vectors, &write_only, context, host);
                NestSchedule { prefetches, streaming, ..NestSchedule::plain(vectors) }
            }
        }
    };
    let unprefetched = kernel.prologue.iter().map(|item| (item, Vec::new()));
    let items = chain(unprefetched, izip!(&kernel.body, prefetches));
    let nests = items.flat_map(|(item, prefetches): (&Item, Vec<_>)| {
        let nests = nests_of(std::slice::from_ref(item)).into_iter();
        nests.map(move |nest| for_nest(nest, prefetches.clone()))
    });
    LoopSchedule { row_block, nests: nests.collect() }
}
