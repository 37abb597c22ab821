//! Two-phase reductions. A reduction across rows leaves partial results, which a kernel of its own
//! then combines. There is one for each task, or else one for each row that adds to an element.
//!
//! ```text
//! for r, c { g[c] = reduce_sum(x[r, c]) }      prologue { for c { p[task, c] = 0 } }
//!                                              for r, c { p[task, c] <- reduce_sum(x[r, c]) }
//!
//!                                              for t, c { g[c] = reduce_sum(p[t, c]) }
//! ```

use gradfuse_ir::{Dim, Index};
use itertools::{Either, Itertools, chain};

use super::tasks::{largest_points, tasks_for};
use crate::loop_ir::{
    Access, Context, Item, LoopKernel, LoopProgram, Partition, Role, Sink, Stmt, points_of,
};
use crate::target::{FusionModel, MachineModel};

pub(crate) fn split_reductions(program: &mut LoopProgram, machine: &MachineModel) {
    let (context, model) = (&mut program.context, &machine.fusion);
    for mut kernel in std::mem::take(&mut program.kernels) {
        let combiners = split_off_partials(&mut kernel, context, model);
        program.kernels.push(kernel);
        program.kernels.extend(combiners.into_iter().map(LoopKernel::from));
    }
}

/// Redirects the crossing reductions to partial results, and gives the items that combine those.
fn split_off_partials(
    kernel: &mut LoopKernel,
    context: &mut Context,
    model: &FusionModel,
) -> Vec<Item> {
    let Some(partition) = kernel.partition.as_mut().filter(|it| !it.crossing.is_empty()) else {
        return Vec::new();
    };
    partition.tiles = partition.tile_count(&kernel.body[0]).map(|count| context.index(count));
    let crossing = std::mem::take(&mut partition.crossing);
    let points = largest_points(kernel, context);
    let size = |member: usize| {
        let target = kernel.body[member].stmt().and_then(|stmt| stmt.sink.target());
        target.map_or(0.into(), |to| context.buffer(to.buffer).elements())
    };
    let (by_row, by_task): (Vec<_>, Vec<_>) = crossing.into_iter().partition_map(|member| {
        let pays = |axes: &Vec<Index>| {
            let [elements, parts, points] =
                [&size(member), &points_of(axes), &points].map(|dim| context.hint(dim));
            model.prefers_row_partials(elements, parts, points)
        };
        match reduced_rows(&kernel.body[member], member, kernel.partition(), context).filter(pays) {
            Some(axes) => Either::Left((member, axes)),
            None => Either::Right(member),
        }
    });

    let partials = by_task.iter().map(|&member| size(member)).sum();
    let tasks = tasks_for(kernel, &partials, context, model);
    let redirected = by_task.iter().filter_map(|&member| {
        redirect_to_task(kernel.body[member].stmt_mut()?, &tasks.index, context)
    });
    let mut combiners: Vec<_>;
    (kernel.prologue, combiners) = redirected.unzip();
    for (member, axes) in by_row {
        let stmt = kernel.body[member].stmt_mut();
        combiners.extend(stmt.and_then(|stmt| add_axes(stmt, &[], &axes, context)));
    }
    kernel.tasks = Some(tasks);
    combiners
}

/// The axes of the rows along which a reduction, the body's `member`, adds to the same element.
fn reduced_rows(
    item: &Item,
    member: usize,
    partition: &Partition,
    context: &Context,
) -> Option<Vec<Index>> {
    let Sink::Reduce { to, accumulates: false, .. } = &item.stmt()?.sink else { return None };
    let offset = context.offset(to);
    let is_reduced = |index: &&Index| !offset.depends_on(index);
    let whole = partition.axes.iter().map(|axis| &item.loops()[axis[member]]).filter(is_reduced);
    let tiles = item.loops().last().filter(is_reduced).and(partition.tiles.as_ref());
    Some(whole.chain(tiles).cloned().collect())
}

/// Gives the item that clears a task's partial result, and the one that combines them all.
fn redirect_to_task(stmt: &mut Stmt, task: &Index, context: &mut Context) -> Option<(Item, Item)> {
    let combiner = add_axes(stmt, std::slice::from_ref(task), &[], context)?;
    if let Sink::Reduce { accumulates, .. } | Sink::Scatter { accumulates, .. } = &mut stmt.sink {
        *accumulates = true;
    }
    let partials = stmt.sink.target()?.buffer;
    let shape = context.buffer(partials).shape[1..].to_vec();
    let (loops, position) = context.loops_over(&shape);
    let own = Access::new(partials, [vec![task.into()], position].concat());
    Some((Item::single(loops, stmt.initializer(own)), combiner))
}

/// Sends a result to a buffer with more axes, `before` and `after` its own, and gives the item that
/// reduces those.
fn add_axes(
    stmt: &mut Stmt,
    before: &[Index],
    after: &[Index],
    context: &mut Context,
) -> Option<Item> {
    let (op, to) = (stmt.sink.combiner()?, stmt.sink.target_mut()?);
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
    let partial = Access::new(to.buffer, position);
    Some(Item::single(loops, Stmt::copy(partial, sink, &stmt.provenance.own(), context)))
}
