//! Saves the launch of a tiny kernel, such as one that combines partial sums, by having every task
//! of its first reader repeat its work.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};

use super::cost::Machine;
use super::group::Group;
use super::partials::divide_rows;
use crate::loops::{Access, Context, Role, Sequence, Sink, Step, Work};

pub(super) fn absorb_tiny(
    mut groups: Vec<Group<Step>>,
    context: &mut Context,
    machine: &Machine,
) -> Vec<Group<Step>> {
    let mut users: BTreeMap<BufferId, BTreeSet<usize>> = BTreeMap::new();
    for (number, group) in groups.iter().enumerate() {
        for (access, _) in group.steps.iter().flat_map(Step::accesses) {
            users.entry(access.buffer).or_default().insert(number);
        }
    }
    for tiny in 0..groups.len() {
        let is_plain = |step: &Step| step.stage().is_some_and(|it| it.sink.target().is_some());
        if groups[tiny].tasks.is_some() || !groups[tiny].steps.iter().all(is_plain) {
            continue;
        }
        let written = written_by(&groups[tiny]);
        let others = written.iter().flat_map(|buffer| &users[buffer]).filter(|&&it| it != tiny);
        let others: BTreeSet<usize> = others.copied().collect();
        let shares_a_result = |other: &usize| !written_by(&groups[*other]).is_disjoint(&written);
        let can_move = !others.iter().any(shares_a_result);
        let is_host =
            |&&reader: &&usize| can_move && !groups[reader].steps.iter().any(Step::is_product);
        let Some(&reader) = others.first().filter(is_host) else { continue };

        let (task, rows_per_task) = groups[reader].tasks.clone().unwrap_or_else(|| {
            let Group { steps, rows, .. } = &groups[reader];
            divide_rows(steps, rows, &0.into(), context, machine)
        });
        if !machine.repeats_cheaply(
            &groups[tiny].steps,
            &groups[reader].steps,
            &task.extent,
            context,
        ) {
            continue;
        }
        let steps = std::mem::take(&mut groups[tiny].steps);
        let is_wanted = |buffer: BufferId, context: &Context| {
            context.buffer(buffer).role != Role::Temporary
                || users[&buffer].iter().any(|user| ![tiny, reader].contains(user))
        };
        let group = &mut groups[reader];
        group.prologue.splice(0..0, steps);
        let mut copies = HashMap::new();
        let mut published = Vec::new();
        for &buffer in &written {
            let own = context.buffer(buffer).clone();
            copies.insert(buffer, context.add_buffer(own.dtype, own.shape, Role::Scratch));
            if is_wanted(buffer, context) {
                published.push(publish(copies[&buffer], buffer, &task, context));
            }
        }
        for step in group.prologue.iter_mut().chain(&mut group.steps) {
            step.update_accesses(&mut |it| {
                it.buffer = *copies.get(&it.buffer).unwrap_or(&it.buffer)
            });
        }
        group.prologue.extend(published);
        group.tasks = Some((task, rows_per_task));
    }
    groups.retain(|group| !group.steps.is_empty());
    groups
}

fn written_by(group: &Group<Step>) -> BTreeSet<BufferId> {
    let accesses = group.all_steps().flat_map(Step::accesses);
    accesses.filter(|(_, writes)| *writes).map(|(to, _)| to.buffer).collect()
}

/// The step in which the first task alone copies its result to where others expect it.
fn publish(copy: BufferId, result: BufferId, task: &Index, context: &mut Context) -> Step {
    let buffer = context.buffer(result).clone();
    let (loops, position) = context.loops_over(&buffer.shape);
    let sink = Sink::Store(Access::new(result, position.clone()));
    let steps = vec![Step::moving("", loops, Access::new(copy, position), buffer.dtype, sink)];
    Step {
        label: String::new(),
        loops: vec![context.index(Dim::from(1) - Dim::from(task).least(1))],
        work: Work::Sequence(Sequence { steps, ..Sequence::default() }),
    }
}
