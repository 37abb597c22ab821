//! Lengthens innermost loops that are too short for vectors, such as the few channels of one group
//! in a channels-last norm. What keeps such a loop from joining the next is often a small operand
//! or result, which is then repeated in memory until it has the layout of the large ones.

use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Atom, Dim, Index};
use itertools::Itertools;

use super::{
    Access, Context, Role, Sink, Stage, Step, Work, joins, points_of, position_in, substituted,
};

const LONGEST_SHORT_RUN: f64 = 32.0;

/// How many times smaller than the stage an operand must be to be worth repeating.
const LEAST_REUSE: f64 = 16.0;

/// The copies that exist, by the element that each holds at its loops, numbered from 0. Stages that
/// read the same copy can still share their work.
#[derive(Default)]
pub(super) struct Repeated(HashMap<(BufferId, Dim, Vec<Index>), BufferId>);

impl Repeated {
    /// The steps that do the work of `step`.
    pub fn lengthen(&mut self, mut step: Step, context: &mut Context) -> Vec<Step> {
        let Some(first) = step.stage().and_then(|stage| joinable_from(stage, &step.loops, context))
        else {
            return vec![step];
        };
        let parts = step.loops.split_off(first);
        let joined = context.index(points_of(&parts));
        let Work::Stage(stage) = &mut step.work else { unreachable!("it has a stage") };
        let (mut before, mut after) = (Vec::new(), Vec::new());

        // The loops of a step between `access` and its repeated form, and the index of that form.
        let layout = |access: &Access, context: &Context| {
            let offset = context.offset(access);
            let outer = step.loops.iter().filter(|index| offset.depends_on(index)).collect_vec();
            let shape = outer.iter().copied().chain([&joined]).map(|it| it.extent.clone());
            let index = outer.iter().map(|&it| it.into()).chain([position_in(&parts)]);
            let loops = outer.iter().copied().chain(&parts).cloned().collect_vec();
            (!is_linear(&offset, &parts)).then(|| (loops, shape.collect(), index.collect_vec()))
        };
        for load in stage.formula.loads_mut() {
            let Some((loops, shape, index)) = layout(load, context) else { continue };
            let dtype = context.buffer(load.buffer).dtype;
            let copy = *self.0.entry(key(load, &loops, context)).or_insert_with(|| {
                let copy = context.add_buffer(dtype, shape, Role::Temporary);
                let sink = Sink::Store(Access::new(copy, index.clone()));
                before.push(Step::moving(&step.label, loops, load.clone(), dtype, sink));
                copy
            });
            *load = Access::new(copy, index);
        }
        let (dtype, sink) = (stage.dtype(), stage.sink.clone());
        if let Some(to) = stage.sink.target_mut()
            && let Some((loops, shape, index)) = layout(to, context)
        {
            *to = Access::new(context.add_buffer(dtype, shape, Role::Temporary), index);
            after.push(Step::moving(&step.label, loops, to.clone(), dtype, sink));
        }

        let mut rest = Dim::from(&joined);
        let mut digits = Vec::new();
        for part in parts[1..].iter().rev() {
            digits.push((part.clone(), rest.modulo(&part.extent)));
            rest = rest.floor_div(&part.extent);
        }
        digits.push((parts[0].clone(), rest));
        step.substitute(&digits);
        step.loops.push(joined);
        [before, vec![step], after].concat()
    }
}

/// The position of the loop that the short run could join, if only small accesses are in the way.
fn joinable_from(stage: &Stage, loops: &[Index], context: &Context) -> Option<usize> {
    let breaks = |at: &usize| !stage.can_join(&loops[*at], &loops[at + 1], context);
    let first = (0..loops.len().checked_sub(1)?).rfind(breaks)?;
    let run = points_of(&loops[first + 1..]);
    // The share of an open dim that falls to one group.
    let is_share =
        matches!(run.as_atom(), Some(Atom::Div(whole, _)) if whole.as_symbol().is_some());
    let is_plain = (is_share || run.as_constant().is_some_and(|run| run > 0))
        && context.hint(&run) <= LONGEST_SHORT_RUN
        && matches!(stage.sink, Sink::Store(_) | Sink::Reduce { .. })
        && stage.formula.bound_indices().next().is_none()
        && stage.formula.positions().all(|dim| is_linear(dim, &loops[first..]));
    let is_free = |access: &Access| {
        let offset = context.offset(access);
        let reused = loops[..first].iter().filter(|index| !offset.depends_on(index));
        let reuse: f64 = reused.map(|index| context.hint(&index.extent)).product();
        access.guards.is_empty() && (is_linear(&offset, &loops[first..]) || reuse >= LEAST_REUSE)
    };
    (is_plain && stage.formula.loads().chain(stage.sink.target()).all(is_free)).then_some(first)
}

fn is_linear(dim: &Dim, loops: &[Index]) -> bool {
    loops.iter().tuple_windows().all(|(outer, inner)| joins(dim, outer, inner))
}

fn key(access: &Access, loops: &[Index], context: &Context) -> (BufferId, Dim, Vec<Index>) {
    let numbered = (0..).zip(loops).map(|(id, own)| Index { id, ..own.clone() }).collect_vec();
    let names = loops.iter().cloned().zip(numbered.iter().map(Dim::from)).collect_vec();
    (access.buffer, substituted(&context.offset(access), &names), numbered)
}
