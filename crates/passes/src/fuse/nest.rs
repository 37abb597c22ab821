//! Puts the stages of one row that can share their loops into nests.

use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{DType, Dim, Index};
use itertools::Itertools;

use super::in_memory::accumulate_in_memory;
use crate::loops::{Context, Expr, Formula, Role, Sink, Stage, Step, Work, substituted};

/// Items run in order.
pub(crate) enum Item {
    Nest(Nest),
    /// At each point of `loops` in turn: binds the header's indices, then runs the items.
    Sequence {
        loops: Vec<Index>,
        header: Formula,
        items: Vec<Item>,
    },
}

/// Stages that run at each point of the same loops. One reads what another stores only at the very
/// element that it has just stored.
pub(crate) struct Nest {
    pub loops: Vec<Index>,
    pub stages: Vec<Stage>,
}

impl Item {
    pub fn single_stage(loops: Vec<Index>, value: Expr, dtype: DType, sink: Sink) -> Self {
        Self::Nest(Nest { loops, stages: vec![Stage::single(value, dtype, sink)] })
    }

    pub fn nest(&self) -> Option<&Nest> {
        match self {
            Self::Nest(nest) => Some(nest),
            Self::Sequence { .. } => None,
        }
    }
}

impl Nest {
    /// Roughly the instructions of a point. Stages share most of their work.
    pub fn cost(&self) -> u32 {
        self.stages.iter().map(|stage| stage.formula.cost()).max().unwrap_or(0)
    }

    /// How many innermost loops all take the sink to another element, or all leave it in place,
    /// and whether they move it.
    pub fn inner_run(&self, stage: &Stage) -> (usize, bool) {
        inner_run(&self.loops, stage)
    }
}

pub(super) fn inner_run(loops: &[Index], stage: &Stage) -> (usize, bool) {
    let moves = |index: &Index| match &stage.sink {
        Sink::Reduce { to, .. } => to.index[0].depends_on(index),
        Sink::Store(_) | Sink::Scatter { .. } | Sink::Check { .. } => true,
    };
    let innermost_moves = loops.last().is_none_or(moves);
    (
        loops.iter().rev().take_while(|index| moves(index) == innermost_moves).count(),
        innermost_moves,
    )
}

/// Orders `steps`, whose indices are flat, into as few nests as their dependences allow.
pub(super) fn nests(steps: Vec<Step>, carries: &[BufferId], context: &mut Context) -> Vec<Item> {
    let mut schedule = Schedule { items: Vec::new(), written_by: HashMap::new() };
    for step in steps {
        for part in accumulate_in_memory(step, context) {
            schedule.add(part, carries, context);
        }
    }
    for item in &mut schedule.items {
        if let Item::Nest(nest) = item {
            join_loops(nest, context);
        }
    }
    schedule.items
}

struct Schedule {
    items: Vec<Item>,
    /// The last item that writes each buffer.
    written_by: HashMap<BufferId, usize>,
}

impl Schedule {
    fn add(&mut self, step: Step, carries: &[BufferId], context: &mut Context) {
        let accesses = step.accesses();
        let ordered = accesses.iter().filter(|(access, _)| !carries.contains(&access.buffer));
        let last_producer =
            ordered.clone().filter_map(|(access, _)| self.written_by.get(&access.buffer)).max();
        let written = ordered.filter(|(_, writes)| *writes).map(|(to, _)| to.buffer).collect_vec();
        let first = last_producer.copied().unwrap_or(0);

        let joined = step.stage().and_then(|stage| {
            self.items.iter_mut().enumerate().skip(first).find_map(|(position, item)| {
                let Item::Nest(nest) = item else { return None };
                let stage = renamed_for(nest, &step.loops, stage, carries)?;
                nest.stages.push(stage);
                Some(position)
            })
        });
        let position = joined.unwrap_or_else(|| {
            let Step { loops, work, .. } = step;
            self.items.push(match work {
                Work::Stage(stage) => Item::Nest(Nest { loops, stages: vec![stage] }),
                Work::Product(_) => unreachable!("a product is a kernel of its own"),
                Work::Sequence(inner) => {
                    let items = nests(inner.steps, &inner.carries, context);
                    Item::Sequence { loops, header: inner.header, items }
                }
            });
            self.items.len() - 1
        });
        self.written_by.extend(written.into_iter().map(|buffer| (buffer, position)));
    }
}

/// The stage in terms of the nest's loops, if it can run there.
fn renamed_for(nest: &Nest, loops: &[Index], stage: &Stage, carries: &[BufferId]) -> Option<Stage> {
    // Scatters and checks are scalar code, which would cost the other stages their vectors.
    let kind = |stage: &Stage| match stage.sink {
        Sink::Scatter { .. } => None,
        Sink::Check { .. } => Some(true),
        Sink::Store(_) | Sink::Reduce { .. } => Some(false),
    };
    let same_extents =
        loops.iter().map(|own| &own.extent).eq(nest.loops.iter().map(|own| &own.extent));
    if !same_extents || kind(stage).is_none() || kind(stage) != kind(&nest.stages[0]) {
        return None;
    }
    let names = loops.iter().cloned().zip(nest.loops.iter().map(Dim::from)).collect_vec();
    let mut stage = stage.clone();
    stage.map_dims(&|dim| substituted(dim, &names));

    let targets =
        nest.stages.iter().filter_map(|earlier| Some((earlier.sink.target()?, &earlier.sink)));
    let is_ordered = targets.filter(|(to, _)| !carries.contains(&to.buffer)).all(|(to, sink)| {
        let mut reads = stage.formula.loads().filter(|read| read.buffer == to.buffer);
        stage.sink.target().is_none_or(|own| own.buffer != to.buffer)
            && reads.all(|read| read == to && matches!(sink, Sink::Store(_)))
    });
    is_ordered.then_some(stage)
}

/// Runs neighbouring loops as one wherever every stage allows it.
fn join_loops(nest: &mut Nest, context: &mut Context) {
    for position in (1..nest.loops.len()).rev() {
        let (outer, inner) = (nest.loops[position - 1].clone(), nest.loops[position].clone());
        if nest.stages.iter().all(|stage| stage.can_join(&outer, &inner, context)) {
            let joined = context.index(&outer.extent * &inner.extent);
            let values = [(outer, 0.into()), (inner, Dim::from(&joined))];
            nest.stages
                .iter_mut()
                .for_each(|stage| stage.map_dims(&|dim| substituted(dim, &values)));
            nest.loops.splice(position - 1..=position, [joined]);
        }
    }
}

/// Every nest at any depth.
pub(crate) fn all_nests(items: &[Item]) -> Vec<&Nest> {
    let inner = items.iter().flat_map(|item| match item {
        Item::Nest(nest) => vec![nest],
        Item::Sequence { items, .. } => all_nests(items),
    });
    inner.collect()
}

/// Takes the memory from each private buffer that is only read in the nest that stores it.
pub(super) fn mark_forwarded(items: &[Item], private: &[BufferId], context: &mut Context) {
    fn mark_needed(items: &[Item], needed: &mut Vec<BufferId>) {
        for item in items {
            match item {
                Item::Nest(nest) => {
                    let mut stored = Vec::new();
                    for stage in &nest.stages {
                        let loaded = stage.formula.loads().filter(|read| !stored.contains(read));
                        needed.extend(loaded.map(|read| read.buffer));
                        match &stage.sink {
                            Sink::Store(to) => stored.push(to),
                            other => needed.extend(other.target().map(|to| to.buffer)),
                        }
                    }
                }
                Item::Sequence { header, items, .. } => {
                    needed.extend(header.loads().map(|read| read.buffer));
                    mark_needed(items, needed);
                }
            }
        }
    }
    let mut needed = Vec::new();
    mark_needed(items, &mut needed);
    for &buffer in private.iter().filter(|buffer| !needed.contains(buffer)) {
        context.buffer_mut(buffer).role = Role::Forwarded;
    }
}
