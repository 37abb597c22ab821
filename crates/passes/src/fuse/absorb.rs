//! Fusion by recomputation. It saves the launch of a tiny kernel, such as one that combines partial
//! sums, by having every task of its first reader repeat its work in a prologue.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};

use super::tasks::tasks_for;
use crate::loop_ir::{
    Access, Context, Footprint, Item, LoopKernel, LoopProgram, Provenance, Role, Serial, Sink, Stmt,
};
use crate::target::MachineModel;

pub(crate) fn absorb_kernels(program: &mut LoopProgram, machine: &MachineModel) {
    let (LoopProgram { kernels, context, .. }, model) = (program, &machine.fusion);
    let mut users: BTreeMap<BufferId, BTreeSet<usize>> = BTreeMap::new();
    for (number, kernel) in kernels.iter().enumerate() {
        for buffer in Footprint::of(&kernel.body).buffers() {
            users.entry(buffer).or_default().insert(number);
        }
    }
    for tiny in 0..kernels.len() {
        let is_plain = |item: &Item| item.stmt().is_some_and(|it| it.sink.target().is_some());
        if kernels[tiny].tasks.is_some() || !kernels[tiny].body.iter().all(is_plain) {
            continue;
        }
        let written = kernels[tiny].written();
        let others = written.iter().flat_map(|buffer| &users[buffer]).filter(|&&it| it != tiny);
        let others: BTreeSet<usize> = others.copied().collect();
        let can_move = others.iter().all(|&other| kernels[other].written().is_disjoint(&written));
        let can_absorb = |&&reader: &&usize| can_move && kernels[reader].matmul().is_none();
        let Some(&reader) = others.first().filter(can_absorb) else { continue };

        let tasks = kernels[reader].tasks.clone();
        let tasks = tasks.unwrap_or_else(|| tasks_for(&kernels[reader], &0.into(), context, model));
        let (repeated, own) = (&kernels[tiny].body, &kernels[reader].body);
        if model.repeats_cheaply(repeated, own, &tasks.index.extent, context) {
            let items = std::mem::take(&mut kernels[tiny].body);
            let has_other_users = |it| users[&it].iter().any(|user| ![tiny, reader].contains(user));
            kernels[reader].tasks = Some(tasks);
            repeat_in(&mut kernels[reader], items, has_other_users, context);
        }
    }
    kernels.retain(|kernel| !kernel.body.is_empty());
}

/// Each task computes the results of `items` into scratch memory of its own.
fn repeat_in(
    kernel: &mut LoopKernel,
    items: Vec<Item>,
    has_other_users: impl Fn(BufferId) -> bool,
    context: &mut Context,
) {
    let stmts = items.iter().filter_map(Item::stmt);
    let written: BTreeMap<_, _> =
        stmts.filter_map(|it| Some((it.sink.target()?.buffer, &it.provenance))).collect();
    let (mut copies, mut published) = (HashMap::new(), Vec::new());
    for (buffer, provenance) in written {
        let own = context.buffer(buffer).clone();
        let copy = context.add_buffer(own.dtype, own.shape, Role::Scratch);
        copies.insert(buffer, copy);
        if own.role != Role::Temporary || has_other_users(buffer) {
            published.push(publish(copy, buffer, &kernel.tasks().index, provenance, context));
        }
    }
    kernel.prologue.splice(0..0, items);
    kernel.update_accesses(|it| it.buffer = *copies.get(&it.buffer).unwrap_or(&it.buffer));
    kernel.prologue.extend(published);
}

/// The item in which the first task alone copies its result to where others expect it.
fn publish(
    copy: BufferId,
    result: BufferId,
    task: &Index,
    provenance: &Provenance,
    context: &mut Context,
) -> Item {
    let (loops, position) = context.loops_over(&context.buffer(result).shape.clone());
    let sink = Sink::Store(Access::new(result, position.clone()));
    let stmt = Stmt::copy(Access::new(copy, position), sink, provenance, context);
    Item::Serial(Serial {
        loops: vec![context.index(Dim::from(1) - Dim::from(task).least(1))],
        body: vec![Item::single(loops, stmt)],
        ..Serial::default()
    })
}
