//! How a task walks its rows: in runs along their last axis, so that it divides once for each run
//! and what the rows of a run share is computed once. Some kernels take a run in blocks of rows.

use std::collections::BTreeMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{BinaryOp, CpuLevel, Dim, Index};

use super::{ROWS_AT_ONCE, columns, jam};
use crate::fuse::{Fused, Item, Nest};
use crate::loops::{Context, Role, longest};
use crate::schedule::frame::Frame;

/// What a block's nests pass on, or read again, should stay in the first-level cache.
const BLOCK_ELEMENTS: i64 = 4096;

/// The rows that each nest runs on before the next begins.
pub(super) struct Block {
    /// The most rows in one.
    pub size: Dim,
    /// The position of its last row.
    last: Index,
}

/// An open length is cut into tiles, but most often into one. As the last axis, that would end a
/// run at every row.
pub(super) fn order_axes(fused: &mut Fused, context: &Context) {
    fused.rows.sort_by_key(|axis| context.hint(&axis.extent) > 1.0);
}

/// Where blocks pay, gives each nest a loop over the rows of one, and each of those its scratch.
pub(super) fn into_blocks(
    fused: &mut Fused,
    context: &mut Context,
    level: CpuLevel,
) -> Option<Block> {
    let row = fused.rows.last().filter(|_| !fused.rows_per_task.is(1))?;
    let nests: Vec<_> = fused.body.iter().map(Item::nest).collect::<Option<_>>()?;
    let scratch = scratch_of(&nests, context);
    let reread = nests.iter().skip(1).map(|nest| nest.loops.iter().map(longest).product::<Dim>());
    let elements = scratch.values().sum::<Dim>() + context.longest(reread);
    let size = Dim::from(BLOCK_ELEMENTS).floor_div(elements.greatest(1));
    let size = size.least(ROWS_AT_ONCE).greatest(1);
    let gains = |nest: &&Nest| {
        let jams = || size.range().1 == ROWS_AT_ONCE.into() && jam::shares_indices(nest, row);
        let has_bands = || columns::width_down(row, nest, context, level).is_some();
        nest.loops.len() == 1 && (jams() || has_bands())
    };
    let is_ragged = nests.iter().flat_map(|nest| &nest.loops).any(|it| it.extent.depends_on(row));
    if size.is(1) || is_ragged || !nests.iter().any(gains) {
        return None;
    }

    let last = context.index(size.clone());
    let within = context.index(Dim::from(&last) + 1);
    for item in &mut fused.body {
        if let Item::Nest(nest) = item {
            run_on_block(nest, row, &within, &scratch);
        }
    }
    for (id, elements) in scratch {
        context.buffer_mut(id).shape = vec![elements * &size];
    }
    Some(Block { size, last })
}

/// The scratch buffers that a row writes, with their lengths.
fn scratch_of(nests: &[&Nest], context: &Context) -> BTreeMap<BufferId, Dim> {
    let targets = nests.iter().flat_map(|nest| &nest.stages).filter_map(|it| it.sink.target());
    let scratch = targets.filter(|to| context.buffer(to.buffer).role == Role::Scratch);
    scratch.map(|to| (to.buffer, context.buffer(to.buffer).elements())).collect()
}

fn run_on_block(nest: &mut Nest, row: &Index, within: &Index, scratch: &BTreeMap<BufferId, Dim>) {
    for stage in &mut nest.stages {
        stage.map_dims(&|dim| dim.with_index(row, &(Dim::from(row) + Dim::from(within))));
        for access in stage.formula.loads_mut().chain(stage.sink.target_mut()) {
            if let Some(elements) = scratch.get(&access.buffer) {
                access.index[0] = &access.index[0] + Dim::from(within) * elements;
            }
        }
    }
    nest.loops.insert(0, within.clone());
}

/// Runs `body` at each row of the task, or at the first of each block.
pub(super) fn walk(
    frame: &mut Frame,
    fused: &Fused,
    block: Option<&Block>,
    body: impl FnOnce(&mut Frame),
) {
    let has_runs = block.is_some() || (fused.rows.len() > 1 && !fused.rows_per_task.is(1));
    let Some((row, outer)) = fused.rows.split_last().filter(|_| has_runs) else {
        frame.open_rows(fused);
        body(frame);
        return frame.code.close();
    };
    let (start, count) = frame.task_rows(fused);
    let length = frame.dim(&row.extent.greatest(1));
    let code = &mut frame.code;
    let (zero, one, end) = (code.index(0), code.index(1), code.add(start, count));
    let (first_run, end_run) = match outer {
        [] => (zero, one),
        _ => (code.quotient(start, length), code.ceil_div(end, length)),
    };
    let run = code.open_loop(first_run, end_run, 1);
    let origin = code.multiply(run, length);
    let [from, to] = [start, end].map(|position| code.subtract(position, origin));
    let (from, to) =
        (code.binary(BinaryOp::Max, from, zero), code.binary(BinaryOp::Min, to, length));
    frame.bind_digits(outer, run);

    let size = block.map_or(one, |block| frame.dim(&block.size));
    let code = &mut frame.code;
    let rows = code.subtract(to, from);
    let blocks = code.ceil_div(rows, size);
    let number = code.open_loop(zero, blocks, 1);
    let before = code.multiply(number, size);
    let (first, left) = (code.add(from, before), code.subtract(rows, before));
    let taken = code.binary(BinaryOp::Min, left, size);
    let last = code.subtract(taken, one);
    frame.bind(row, first);
    if let Some(block) = block {
        frame.bind(&block.last, last);
    }
    body(frame);
    frame.code.close();
    frame.code.close();
}
