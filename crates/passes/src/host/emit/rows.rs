//! The loop over a task's rows. It takes them in runs along their last axis, so that it divides
//! once for each run, and what the rows of a run share is computed once.

use gradfuse_ir::BinaryOp;

use crate::emit::KernelBuilder;
use crate::host::schedule::RowBlock;
use crate::loop_ir::LoopKernel;

/// Runs `body` at each row of the task, or at the first of each block.
pub(super) fn walk(
    builder: &mut KernelBuilder,
    kernel: &LoopKernel,
    block: Option<&RowBlock>,
    body: impl FnOnce(&mut KernelBuilder),
) {
    let (rows, tasks) = (&kernel.rows, kernel.tasks());
    let has_runs = block.is_some() || (rows.len() > 1 && !tasks.rows_each.is(1));
    let Some((row, outer)) = rows.split_last().filter(|_| has_runs) else {
        builder.open_rows(rows, tasks);
        body(builder);
        return builder.code.close();
    };
    let (start, count) = builder.task_rows(rows, tasks);
    let length = builder.dim(&row.extent.greatest(1));
    let code = &mut builder.code;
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
    builder.bind_digits(outer, run);

    let size = block.map_or(one, |block| builder.dim(&block.size));
    let code = &mut builder.code;
    let count = code.subtract(to, from);
    let blocks = code.ceil_div(count, size);
    let number = code.open_loop(zero, blocks, 1);
    let before = code.multiply(number, size);
    let (first, left) = (code.add(from, before), code.subtract(count, before));
    let taken = code.binary(BinaryOp::Min, left, size);
    let last = code.subtract(taken, one);
    builder.bind(row, first);
    if let Some(block) = block {
        builder.bind(&block.last, last);
    }
    body(builder);
    builder.code.close();
    builder.code.close();
}
