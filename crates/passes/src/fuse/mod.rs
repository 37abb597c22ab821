//! Fusion: which steps share a kernel, which axes its tasks divide, and which steps share a loop.
//!
//! A kernel walks independent rows. On each row it runs its steps in turn, so what they pass to
//! each other stays in cache. A reduction across the rows leaves one partial result for each task,
//! and a later kernel combines those in a fixed order.

mod absorb;
mod cost;
mod finish;
mod group;
mod in_memory;
mod nest;
mod partials;
mod rows;
mod staging;
mod summary;
mod transposes;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};

pub(crate) use cost::Machine;
pub(crate) use nest::{Item, Nest, all_nests};

use crate::loops::{Context, Product, Step, points_of};
use group::{Group, Grouping};

/// One kernel. Every access in it has a flat index.
pub(crate) struct Fused {
    pub label: String,
    /// The task's own number.
    pub task: Index,
    /// The axes whose points are the rows. A task takes `rows_per_task` consecutive ones.
    pub rows: Vec<Index>,
    pub rows_per_task: Dim,
    /// Runs once in each task, before its rows.
    pub prologue: Vec<Item>,
    pub body: Vec<Item>,
    /// Stands in the place of any items. Its schedule chooses the tasks.
    pub product: Option<Product>,
    /// The inputs that may share their memory with an output of this kernel.
    pub overwritten: Vec<BufferId>,
}

impl Fused {
    /// Shares the rows, which have this many `points` in all, among tasks.
    pub fn divide_rows(&mut self, points: &Dim, context: &mut Context, machine: &Machine) {
        let rows = points_of(&self.rows);
        self.rows_per_task = machine.rows_per_task(&rows, points, &0.into());
        self.task = context.index(rows.ceil_div(&self.rows_per_task).greatest(1));
    }
}

/// Gives each step its own kernel, so that steps which are alike can share their code.
pub(crate) fn keep_apart(context: &mut Context, steps: Vec<Step>, machine: &Machine) -> Vec<Fused> {
    let mut grouping = Grouping::new(steps, context, machine);
    grouping.split_crossing_reductions(context);
    kernels_of(grouping.into_groups(), context, machine)
}

pub(crate) fn fuse(context: &mut Context, steps: Vec<Step>, machine: &Machine) -> Vec<Fused> {
    let mut grouping = Grouping::new(steps, context, machine);
    grouping.merge(true);
    // The steps that combine partial results are new, and may join what follows them.
    grouping.split_crossing_reductions(context);
    grouping.merge(false);
    let groups = absorb::absorb_tiny(grouping.into_groups(), context, machine);
    kernels_of(groups, context, machine)
}

fn kernels_of(groups: Vec<Group<Step>>, context: &mut Context, machine: &Machine) -> Vec<Fused> {
    let mut kernels = finish::finish(groups, context, machine);
    for fused in &mut kernels {
        transposes::tile_transposes(fused, context, machine);
        if machine.stages_scans {
            staging::stage_scans(&mut fused.body, context);
        }
    }
    kernels
}
