//! Shares a kernel's rows among its tasks. Their count depends on shapes alone, and never on the
//! threads of a run.

use gradfuse_ir::Dim;

use super::accumulate::MAX_TERMS;
use super::cost::POINTS_PER_PARTIAL;
use crate::loop_ir::{Context, LoopKernel, LoopProgram, Spread, Tasks};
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
    share(&rows, &largest_points(kernel, context), partials, context, model)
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
