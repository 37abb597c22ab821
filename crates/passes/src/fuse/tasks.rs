//! Shares a kernel's rows among its tasks. Their count depends on shapes alone, and never on the
//! threads of a run.

use gradfuse_ir::Dim;
use itertools::Itertools;

use super::accumulate::MAX_TERMS;
use super::cost::POINTS_PER_PARTIAL;
use crate::loop_ir::{Access, Context, LoopKernel, LoopProgram, Spread, Tasks};
use crate::target::{FusionModel, MachineModel};

/// Gives tasks to the kernels that have none yet.
pub(crate) fn assign_tasks(program: &mut LoopProgram, machine: &MachineModel) {
    for kernel in program.kernels.iter_mut().filter(|kernel| kernel.tasks.is_none()) {
        kernel.tasks = Some(tasks_for(kernel, &0.into(), &mut program.context, &machine.fusion));
    }
}

/// For a kernel with a partition, each of whose tasks has this many `partials`.
pub(super) fn tasks_for(
    kernel: &LoopKernel,
    partials: &Dim,
    context: &mut Context,
    model: &FusionModel,
) -> Tasks {
    let rows = kernel.partition().row_count(&kernel.body[0]);
    // A step of a scan has few points, but its many statements each wait for memory.
    let items = if kernel.turns.is_some() { kernel.body.len() } else { 1 };
    let points = largest_points(kernel, context);
    let grain =
        model.grain.max(points_for_runs(kernel, &points, &rows, context, model).unwrap_or(0));
    share(&rows, &(points * items), partials, context, &FusionModel { grain, ..*model })
}

/// A row may lie in several short pieces, which share their ends with those of the next row. Gives
/// the points of enough rows for each run of such pieces to be a grain.
fn points_for_runs(
    kernel: &LoopKernel,
    points: &Dim,
    rows: &Dim,
    context: &Context,
    model: &FusionModel,
) -> Option<i64> {
    let partition = kernel.partition();
    let (axis, each) = (partition.axes.last()?, points.exact_div(rows)?.as_constant()?);
    let pieces = kernel.body.iter().zip(axis).filter(|(item, _)| item.points(context) == *points);
    let pieces = pieces.filter_map(|(item, &at)| {
        let size = |it: &&Access| context.hint(&context.buffer(it.buffer).elements()) as i64;
        let largest = item.stmt()?.exprs.loads().max_by_key(size)?;
        context.offset(largest).stride_along(&item.loops()[at])?.as_constant()
    });
    // Only a kernel that makes several passes keeps its rows on chip.
    let (piece, _) = pieces.filter(|it| (1..each).contains(it)).next_tuple()?;
    (piece % model.row_period != 0)
        .then(|| each.saturating_mul((model.grain + piece - 1) / piece).min(model.tile))
}

/// For `rows` that have this many `points` in all.
pub(crate) fn share_rows(
    rows: &Dim,
    points: &Dim,
    context: &mut Context,
    model: &FusionModel,
) -> Tasks {
    share(rows, points, &0.into(), context, model)
}

pub(super) fn largest_points(kernel: &LoopKernel, context: &Context) -> Dim {
    context.longest(kernel.body.iter().map(|item| item.points(context)))
}

/// There is a task even with no rows.
fn share(
    rows: &Dim,
    points: &Dim,
    partials: &Dim,
    context: &mut Context,
    model: &FusionModel,
) -> Tasks {
    let least_points = (partials * POINTS_PER_PARTIAL).greatest(model.grain);
    let wanted = points.floor_div(least_points).least(model.max_tasks).greatest(1);
    let even_share = rows.ceil_div(wanted).greatest(1);
    let rows_each = if partials.is(0) { even_share } else { even_share.least(MAX_TERMS) };
    let index = context.index(rows.ceil_div(&rows_each).greatest(1));
    Tasks { index, rows_each, spread: Spread::Consecutive }
}
