//! Tasks in groups, each of which takes the rows at one point of some axes, such as one channel of a
//! batch norm. A group leaves few partial results however many rows it has, and a task needs only its
//! own group's statistics.
//!
//! ```text
//! for n, c, i { s[c] = reduce_sum(x[n, c, i]) }      parallel c, n {      32 tasks for each c
//!                                                      for i { p[task] <- reduce_sum(x[n, c, i]) }
//!                                                    }
//!                                                    for c, t < 32 { s[c] = reduce_sum(p[32 * c + t]) }
//! ```

use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use super::accumulate::MAX_TERMS;
use super::tasks::largest_points;
use crate::loop_ir::{Context, Groups, LoopKernel, Spread, Tasks, point_at};
use crate::target::FusionModel;

/// A task's rows are no longer neighbours in memory, so each must fill a few sectors by itself.
const SHORTEST_ROW: f64 = 32.0;

/// Tasks with a group for each point of these `axes` of the partition, unless that leaves them too
/// little work. [`put_outermost`] must follow if they are used.
pub(super) fn grouped_tasks(
    kernel: &LoopKernel,
    axes: &[usize],
    context: &mut Context,
    model: &FusionModel,
) -> Option<Tasks> {
    let (partition, first) = (kernel.partition(), &kernel.body[0]);
    let extent = |axis: usize| first.loops()[partition.axes[axis][0]].extent.clone();
    let shape = axes.iter().map(|&axis| extent(axis)).collect_vec();
    let others = (0..partition.axes.len()).filter(|axis| !axes.contains(axis));
    let rows = others.map(extent).chain(partition.tile_count(first)).product::<Dim>();
    let (count, points) = (shape.iter().product::<Dim>(), largest_points(kernel, context));
    let in_group = context.hint(&points) / context.hint(&count);
    let has_work = in_group >= model.grain as f64 && in_group >= SHORTEST_ROW * context.hint(&rows);
    if axes.is_empty() || !has_work {
        return None;
    }

    let wanted = points.floor_div(model.grain).least(model.max_tasks).floor_div(count.greatest(1));
    let wanted = wanted.least(model.group_tasks?).greatest(1);
    let rows_each = rows.ceil_div(wanted).greatest(1).least(MAX_TERMS);
    let tasks = rows.ceil_div(&rows_each).greatest(1);
    let index = context.index(count.greatest(1) * &tasks);
    let groups = Groups { shape, rows: rows * count.least(1), tasks };
    Some(Tasks { index, rows_each, spread: Spread::Grouped(groups) })
}

/// Makes these axes the first of the partition, so that the rows of a group are consecutive.
pub(super) fn put_outermost(kernel: &mut LoopKernel, axes: &[usize]) {
    let all = &mut kernel.partition.as_mut().expect("fusion has run").axes;
    let order = axes.iter().copied().chain(0..all.len()).unique();
    *all = order.map(|axis| all[axis].clone()).collect();
}

/// The point of the grouped axes at which a task is.
pub(super) fn group_of(task: &Index, groups: &Groups) -> Vec<Dim> {
    point_at(Dim::from(task).floor_div(&groups.tasks), &groups.shape)
}
