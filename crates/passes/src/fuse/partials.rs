//! Reductions across rows, as partial results and a step that combines them. There is one for
//! each task, or else one for each row that adds to an element.

use std::borrow::Borrow;

use gradfuse_ir::{Dim, Index};
use itertools::{Either, Itertools, chain};

use super::cost::Machine;
use super::finish::{row_count, tile_count};
use super::group::Group;
use super::in_memory::initial_fill;
use super::rows::Rows;
use crate::loops::{Access, Context, Role, Sink, Stage, Step, Work, points_of};

/// The index of a group's tasks, and how many rows each takes. There is a task even with no rows.
pub(super) fn divide_rows(
    steps: &[impl Borrow<Step>],
    rows: &Rows,
    partials: &Dim,
    context: &mut Context,
    machine: &Machine,
) -> (Index, Dim) {
    let row_count = row_count(steps[0].borrow(), rows);
    let points = context.longest(steps.iter().map(|step| step.borrow().points(context)));
    let rows_per_task = machine.rows_per_task(&row_count, &points, partials);
    (context.index(row_count.ceil_div(&rows_per_task).greatest(1)), rows_per_task)
}

/// Redirects the group's crossing reductions to partial results, and gives the steps that combine
/// those.
pub(super) fn split_off_partials(
    group: &mut Group,
    steps: &mut [Step],
    context: &mut Context,
    machine: &Machine,
) -> Vec<Step> {
    if group.rows.crossing.is_empty() {
        return Vec::new();
    }
    let count = tile_count(&steps[group.steps[0]], &group.rows);
    group.rows.tiles = count.map(|count| context.index(count));
    let points = context.longest(group.steps.iter().map(|&step| steps[step].points(context)));
    let size = |step: &Step| {
        let target = step.stage().and_then(|stage| stage.sink.target());
        target.map_or(0.into(), |to| context.buffer(to.buffer).elements())
    };
    let (by_row, by_task): (Vec<_>, Vec<_>) = group.rows.crossing.iter().partition_map(|&member| {
        let step = group.steps[member];
        let pays = |axes: &Vec<Index>| {
            let parts = points_of(axes);
            let [elements, parts, points] =
                [&size(&steps[step]), &parts, &points].map(|dim| context.hint(dim));
            machine.prefers_row_partials(elements, parts, points)
        };
        match reduced_rows(&steps[step], member, &group.rows, context).filter(pays) {
            Some(axes) => Either::Left((step, axes)),
            None => Either::Right(step),
        }
    });

    let partials = by_task.iter().map(|&step| size(&steps[step])).sum();
    let members = group.steps.iter().map(|&step| &steps[step]).collect_vec();
    let (task, rows_per_task) = divide_rows(&members, &group.rows, &partials, context, machine);
    let redirected = by_task.iter().filter_map(|&step| redirect(&mut steps[step], &task, context));
    let mut combiners: Vec<_>;
    (group.prologue, combiners) = redirected.unzip();
    for (step, axes) in by_row {
        combiners.extend(widen_result(&mut steps[step], &[], &axes, context));
    }
    group.tasks = Some((task, rows_per_task));
    combiners
}

/// The axes of the rows along which a reduction, the group's `member`, adds to the same element.
fn reduced_rows(step: &Step, member: usize, rows: &Rows, context: &Context) -> Option<Vec<Index>> {
    let Sink::Reduce { to, accumulates: false, .. } = &step.stage()?.sink else { return None };
    let offset = context.offset(to);
    let is_reduced = |index: &&Index| !offset.depends_on(index);
    let whole = rows.axes.iter().map(|axis| &step.loops[axis[member]]).filter(is_reduced);
    let tiles = step.loops.last().filter(is_reduced).and(rows.tiles.as_ref());
    Some(whole.chain(tiles).cloned().collect())
}

/// Gives the step that clears a task's partial result, and the one that combines them all.
fn redirect(step: &mut Step, task: &Index, context: &mut Context) -> Option<(Step, Step)> {
    let combiner = widen_result(step, std::slice::from_ref(task), &[], context)?;
    let Work::Stage(Stage { sink, .. }) = &mut step.work else { return None };
    if let Sink::Reduce { accumulates, .. } | Sink::Scatter { accumulates, .. } = sink {
        *accumulates = true;
    }
    let partials = sink.target()?.buffer;
    let shape = context.buffer(partials).shape[1..].to_vec();
    let (loops, position) = context.loops_over(&shape);
    let own = Access::new(partials, [vec![task.into()], position].concat());
    Some((initial_fill(step, loops, own), combiner))
}

/// Sends a step's result to a buffer with more axes, `before` and `after` its own, and gives the
/// step that reduces those.
fn widen_result(
    step: &mut Step,
    before: &[Index],
    after: &[Index],
    context: &mut Context,
) -> Option<Step> {
    let Work::Stage(Stage { sink, .. }) = &mut step.work else { return None };
    let (op, to) = (sink.combiner()?, sink.target_mut()?);
    let (whole, result) = (to.buffer, context.buffer(to.buffer).clone());
    let around = |own: &[Dim], of: fn(&Index) -> Dim| {
        chain!(before.iter().map(of), own.iter().cloned(), after.iter().map(of)).collect_vec()
    };
    let shape = around(&result.shape, |axis| axis.extent.clone());
    to.buffer = context.add_buffer(result.dtype, shape.clone(), Role::Temporary);
    to.index = around(&to.index, |axis| axis.into());

    let (loops, position) = context.loops_over(&shape);
    let own = position[before.len()..][..result.shape.len()].to_vec();
    let whole = Access::new(whole, own);
    let sink = match chain(before, after).all(|axis| axis.extent.is(1)) {
        true => Sink::Store(whole),
        false => Sink::Reduce { op, to: whole, accumulates: false },
    };
    Some(Step::moving(&step.label, loops, Access::new(to.buffer, position), result.dtype, sink))
}
