//! Two-phase reductions. A reduction across rows leaves partial results, which a kernel of its own
//! then combines. There is one for each task, or else one for each row that adds to an element. Where
//! those rows may be many, there is one for each task of the element's group.
//!
//! ```text
//! for r, c { g[c] = reduce_sum(x[r, c]) }      prologue { for c { p[task, c] = 0 } }
//!                                              for r, c { p[task, c] <- reduce_sum(x[r, c]) }
//!
//!                                              for t, c { g[c] = reduce_sum(p[t, c]) }
//! ```

use gradfuse_ir::{Dim, Index};
use itertools::{Either, Itertools, chain};

use super::groups::{grouped_tasks, put_outermost};
use super::tasks::{largest_points, tasks_for};
use crate::loop_ir::{
    Access, Context, Item, LoopKernel, LoopProgram, Partition, Role, Sink, Stmt, Tasks, points_of,
    position_in,
};
use crate::target::{FusionModel, MachineModel};

pub(crate) fn split_reductions(program: &mut LoopProgram, machine: &MachineModel) {
    let (context, model) = (&mut program.context, &machine.fusion);
    for mut kernel in std::mem::take(&mut program.kernels) {
        let combiners = split_off_partials(&mut kernel, context, model);
        let turns = kernel.turns.clone();
        program.kernels.push(kernel);
        program.kernels.extend(combiners.into_iter().map(|it| LoopKernel::repeated(it, &turns)));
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
    // Short rows that have sums of their own move through shared memory together, and so can their
    // partial results if those lie in the same order. Otherwise the combiner's order is better.
    let reductions = kernel.body.iter().filter_map(|item| item.stmt()?.sink.combiner()).count();
    let row = points.exact_div(&kernel.partition().row_count(&kernel.body[0]));
    let follows_rows = reductions > crossing.len()
        && row.is_some_and(|points| points.range().1 < model.tile.into());
    if !follows_rows && let Some(combiners) = split_by_group(kernel, &crossing, context, model) {
        return combiners;
    }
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
    let tasks = match (model.long_rows, by_task.first()) {
        (Some(long), Some(&first)) if kernel.partition().sums_long_rows => {
            long.tasks(kernel, &size(first), by_task.len() as i64, context, model)
        }
        _ => tasks_for(kernel, &partials, context, model),
    };
    let redirected = by_task.iter().filter_map(|&member| {
        redirect_to_task(kernel.body[member].stmt_mut()?, &tasks.index, context)
    });
    let mut combiners: Vec<_>;
    (kernel.prologue, combiners) = redirected.unzip();
    for (member, axes) in by_row {
        let (before, after) =
            if follows_rows { (&axes[..], &[][..]) } else { (&[][..], &axes[..]) };
        let stmt = kernel.body[member].stmt_mut();
        combiners.extend(stmt.and_then(|stmt| add_axes(stmt, before, after, context)));
    }
    kernel.tasks = Some(tasks);
    combiners
}

/// Puts the tasks in groups, if all the rows of one add to the same element of every result.
fn split_by_group(
    kernel: &mut LoopKernel,
    crossing: &[usize],
    context: &mut Context,
    model: &FusionModel,
) -> Option<Vec<Item>> {
    let (partition, most) = (kernel.partition(), model.group_tasks?);
    let kept_axes = |&member: &usize| {
        let item = &kernel.body[member];
        let reduced = reduced_rows(item, member, partition, context)?;
        let rows = partition.axes.iter().map(|axis| &item.loops()[axis[member]]).collect_vec();
        let kept = rows.iter().positions(|row| !reduced.contains(row)).collect_vec();
        let to = item.stmt()?.sink.target()?;
        let is_kept = |id: &u32| kept.iter().any(|&axis| rows[axis].id == *id);
        let count: Dim = kept.iter().map(|&axis| &rows[axis].extent).product();
        let is_one_each =
            to.index_ids().iter().all(is_kept) && context.buffer(to.buffer).elements() == count;
        (is_one_each && points_of(&reduced).range().1 > most.into()).then_some(kept)
    };
    let axes = crossing.iter().map(kept_axes).all_equal_value().ok()??;
    let tasks = grouped_tasks(kernel, &axes, context, model)?;
    put_outermost(kernel, &axes);

    let mut combiners = Vec::new();
    for &member in crossing {
        let grouped = &kernel.partition().axes[..axes.len()];
        let own = grouped.iter().map(|axis| kernel.body[member].loops()[axis[member]].clone());
        let own = own.collect_vec();
        let (clearing, combiner) =
            redirect_to_group(kernel.body[member].stmt_mut()?, &own, &tasks, context)?;
        kernel.prologue.push(clearing);
        combiners.push(combiner);
    }
    kernel.tasks = Some(tasks);
    Some(combiners)
}

/// Like [`redirect_to_task`], for a result with one element at each point of the `grouped` loops.
fn redirect_to_group(
    stmt: &mut Stmt,
    grouped: &[Index],
    tasks: &Tasks,
    context: &mut Context,
) -> Option<(Item, Item)> {
    let (op, mut whole) = (stmt.sink.combiner()?, stmt.sink.target()?.clone());
    let (dtype, shape) = (context.buffer(whole.buffer).dtype, vec![tasks.index.extent.clone()]);
    let partials = context.add_buffer(dtype, shape, Role::Temporary);
    let own = Access::new(partials, vec![Dim::from(&tasks.index)]);
    stmt.sink = Sink::Reduce { op, to: own.clone(), accumulates: true };

    let extents = grouped.iter().map(|it| &it.extent).chain([&tasks.groups()?.tasks]);
    let (loops, position) = context.loops_over(&extents.cloned().collect_vec());
    whole.substitute(&grouped.iter().cloned().zip(position).collect_vec());
    let sink = match tasks.groups()?.tasks.is(1) {
        true => Sink::Store(whole),
        false => Sink::Reduce { op, to: whole, accumulates: false },
    };
    let partial = Access::new(partials, vec![position_in(&loops)]);
    let combiner = Stmt::copy(partial, sink, &stmt.provenance.own(), context);
    Some((Item::single(Vec::new(), stmt.initializer(own)), Item::single(loops, combiner)))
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
