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

use super::pack::WINOGRAD;
use super::schedule::{LoopSchedule, NestSchedule, Schedule};
use crate::loop_ir::{Context, Form, Item, LoopKernel, Nest, nests_of};
use crate::target::{Host, Machine};

/// The rows that share their indices, or their columns' registers.
const ROWS_AT_ONCE: i64 = 8;

pub(crate) fn choose(
    kernel: &mut LoopKernel,
    context: &mut Context,
    machine: &Machine,
    host: &Host,
) -> Schedule {
    let Some(matmul) = kernel.matmul().cloned() else {
        return Schedule::Loops(for_loops(kernel, context, host));
    };
    match matmul.form {
        Form::Gemm if context.buffer(matmul.rhs.buffer).encoding == Some(WINOGRAD) => {
            Schedule::Winograd(winograd::choose(matmul, context, host).into())
        }
        Form::Gemm => Schedule::Gemm(gemm::choose(matmul, context, host).into()),
        Form::Depthwise => {
            Schedule::Depthwise(depthwise::choose(matmul, context, machine, host).into())
        }
    }
}

fn for_loops(kernel: &mut LoopKernel, context: &mut Context, host: &Host) -> LoopSchedule {
    // An open length is cut into tiles, but most often into one. Rows are walked in runs along
    // their last axis, and as that it would end a run at every row.
    kernel.rows.sort_by_key(|axis| context.hint(&axis.extent) > 1.0);
    let row_block = row_blocks::block_rows(kernel, context, host);
    let rows_at_once = row_block.as_ref().map_or(1.into(), |block| block.size.clone());
    let prefetches = prefetch::prefetches(kernel, &rows_at_once, context, host);
    let write_only = streaming::write_only_buffers(kernel, context);

    let for_nest = |nest: &Nest, prefetches| {
        let vectors = row_tiles::of_nest(nest, context, host)
            .unwrap_or_else(|| vectorize::paired(nest, context, host));
        match jam::factor(nest) {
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
