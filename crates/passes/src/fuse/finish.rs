//! Turns each group of steps into a kernel: its rows, its scratch memory, its tiles and its nests.

use std::collections::{BTreeMap, HashMap};

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use super::Fused;
use super::cost::Machine;
use super::group::Group;

use super::nest::{mark_forwarded, nests};
use super::partials::divide_rows;
use super::rows::Rows;
use super::summary::axis_of_digit;
use crate::loops::{Access, Context, Role, Step, Work, points_of};

/// The most step names in a kernel's label.
const LABEL_PARTS: usize = 6;

pub(super) fn finish(
    mut groups: Vec<Group<Step>>,
    context: &mut Context,
    machine: &Machine,
) -> Vec<Fused> {
    let private = private_buffers(&groups, context);
    let mut frames = Vec::new();
    for (group, private) in groups.iter_mut().zip(&private) {
        let (task, rows_per_task) = group
            .tasks
            .take()
            .unwrap_or_else(|| divide_rows(&group.steps, &group.rows, &0.into(), context, machine));
        let is_tiled = tile_count(&group.steps[0], &group.rows).is_some();
        let rows = share_rows(&mut group.steps, &group.rows);
        // A tile needs only part of a row, which scratch memory has no way to say.
        if !rows.is_empty() && !is_tiled {
            localize(&mut group.steps, &rows, private, context);
        }
        frames.push((task, rows_per_task, rows));
    }
    flatten(&mut groups, context);

    let kernels = itertools::izip!(groups, frames, private).map(|(mut group, frame, private)| {
        let (task, rows_per_task, mut rows) = frame;
        rows.extend(tile(&mut group.steps, &group.rows, context));
        let mut labels =
            group.steps.iter().map(|step| &step.label).unique().take(LABEL_PARTS + 1).collect_vec();
        let more = "...".to_owned();
        labels.iter_mut().skip(LABEL_PARTS).for_each(|label| *label = &more);
        let label = labels.iter().join(", ");

        let product = match group.steps.pop_if(|step| step.is_product()) {
            Some(Step { work: Work::Product(product), .. }) => Some(*product),
            _ => None,
        };
        let [prologue, body] =
            [group.prologue, group.steps].map(|steps| nests(steps, &[], context));
        // A product's own buffer is one with no elements, which no step writes.
        if product.is_none() {
            mark_forwarded(&body, &private, context);
        }
        Fused { label, task, rows, rows_per_task, prologue, body, product, overwritten: Vec::new() }
    });
    kernels.collect()
}

pub(super) fn row_count(first: &Step, rows: &Rows) -> Dim {
    let whole_rows: Dim = rows.axes.iter().map(|axis| &first.loops[axis[0]].extent).product();
    whole_rows * tile_count(first, rows).unwrap_or(1.into())
}

fn tiled_length(step: &Step, rows: &Rows) -> Dim {
    points_of(&step.loops[step.loops.len() - rows.tiled_loops..])
}

/// `None` if one tile would always do.
pub(super) fn tile_count(step: &Step, rows: &Rows) -> Option<Dim> {
    let length = tiled_length(step, rows);
    (length.range().1 > rows.tile.into()).then(|| length.ceil_div(rows.tile))
}

/// For each group, the temporaries that no other touches.
fn private_buffers(groups: &[Group<Step>], context: &Context) -> Vec<Vec<BufferId>> {
    let mut owners = BTreeMap::new();
    for (number, group) in groups.iter().enumerate() {
        for (access, _) in group.steps.iter().flat_map(Step::accesses) {
            let owner = owners.entry(access.buffer).or_insert(Some(number));
            *owner = owner.filter(|&owner| owner == number);
        }
        let outside_rows = group.prologue.iter().flat_map(Step::accesses);
        owners.extend(outside_rows.map(|(access, _)| (access.buffer, None)));
    }
    let mut private = vec![Vec::new(); groups.len()];
    for (buffer, owner) in owners {
        if let (Some(owner), Role::Temporary) = (owner, &context.buffer(buffer).role) {
            private[owner].push(buffer);
        }
    }
    private
}

/// Takes the rows' loops out of the steps, which then all use those of the first.
fn share_rows(steps: &mut [Step], rows: &Rows) -> Vec<Index> {
    let shared = rows.axes.iter().map(|axis| steps[0].loops[axis[0]].clone()).collect_vec();
    for (number, step) in steps.iter_mut().enumerate() {
        let own = rows.axes.iter().map(|axis| step.loops[axis[number]].clone()).collect_vec();
        step.loops.retain(|index| !own.contains(index));
        step.substitute(&own.into_iter().zip(shared.iter().map(Dim::from)).collect_vec());
    }
    shared
}

/// Cuts the private buffers down to what one row uses of them.
fn localize(steps: &mut [Step], rows: &[Index], private: &[BufferId], context: &mut Context) {
    let writes = steps.iter().flat_map(Step::accesses).filter(|(_, writes)| *writes);
    let writes: HashMap<BufferId, Access> = writes.map(|(to, _)| (to.buffer, to.clone())).collect();
    let mut dropped: HashMap<BufferId, Vec<(usize, &Index)>> = HashMap::new();
    for (&id, write) in private.iter().filter_map(|id| Some((id, writes.get(id)?))) {
        let buffer = context.buffer_mut(id);
        buffer.role = Role::Scratch;
        for row in rows {
            // Only the leading digit of an axis can go without a change to the others.
            let digit = axis_of_digit(write, row);
            if let Some((axis, stride)) =
                digit.filter(|(axis, stride)| stride * &row.extent == buffer.shape[*axis])
            {
                buffer.shape[axis] = stride;
                dropped.entry(id).or_default().push((axis, row));
            }
        }
    }
    for step in steps {
        step.update_accesses(&mut |access| {
            for &(axis, row) in dropped.get(&access.buffer).into_iter().flatten() {
                access.index[axis] = access.index[axis].with_index(row, &0.into());
            }
        });
    }
}

/// Gives every buffer one axis.
fn flatten(groups: &mut [Group<Step>], context: &mut Context) {
    for step in groups.iter_mut().flat_map(|it| it.prologue.iter_mut().chain(&mut it.steps)) {
        step.update_accesses(&mut |access| access.index = vec![context.offset(access)]);
    }
    for buffer in &mut context.buffers {
        buffer.shape = vec![buffer.elements()];
    }
}

/// Replaces the innermost loops with a loop over one tile, and gives the axis of the tiles.
fn tile(steps: &mut [Step], rows: &Rows, context: &mut Context) -> Option<Index> {
    let count = tile_count(&steps[0], rows)?;
    let tiles = rows.tiles.clone().unwrap_or_else(|| context.index(count));
    let start = Dim::from(&tiles) * rows.tile;
    let within = context.index((tiled_length(&steps[0], rows) - &start).least(rows.tile));
    for step in steps {
        let joined = step.loops.split_off(step.loops.len() - rows.tiled_loops);
        let values = std::iter::once(&start + &within).chain(std::iter::repeat(0.into()));
        step.substitute(&joined.into_iter().rev().zip(values).collect_vec());
        step.loops.push(within.clone());
    }
    Some(tiles)
}
