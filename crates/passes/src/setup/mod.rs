//! Splits off the work that is done once, when a program is loaded: the steps that depend on
//! constants alone, such as the packing of weights.

mod single_pass;

use std::collections::BTreeSet;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Atom, Dim, Signature, Type};
use itertools::{Itertools, chain};

use crate::loops::{Context, Formula, Role, Sink, Step, Work};
use single_pass::{follow_source, inline_maps};

/// A program of its own with no inputs, whose outputs are the buffers that runs read.
pub(crate) struct Setup {
    pub context: Context,
    pub steps: Vec<Step>,
    pub signature: Signature,
}

/// Leaves in `steps` those that every run needs. What they read of the others is then `Kept`.
pub(crate) fn split_off_setup(context: &mut Context, steps: &mut Vec<Step>) -> Option<Setup> {
    let mut is_once = done_once(context, steps).into_iter();
    let once = steps.extract_if(.., |_| is_once.next() == Some(true)).collect_vec();
    let written: BTreeSet<_> = once.iter().flat_map(|step| buffers(step, true)).collect();
    let read = steps.iter().flat_map(|step| buffers(step, false));
    let kept = read.filter(|buffer| written.contains(buffer)).unique().collect_vec();
    if kept.is_empty() {
        return None;
    }

    let mut own = context.clone();
    (own.checks, own.failures) = (Vec::new(), None);
    let mut outputs = Vec::new();
    for (position, buffer) in kept.into_iter().enumerate() {
        own.buffer_mut(buffer).role = Role::Output(position);
        let buffer = context.buffer_mut(buffer);
        buffer.role = Role::Kept(position);
        outputs.push((position.to_string(), Type::new(buffer.dtype, [buffer.elements()])));
    }
    let signature = Signature { inputs: Vec::new(), outputs, requirements: Vec::new() };
    let mut steps = inline_maps(once, &own);
    steps.iter_mut().for_each(|step| follow_source(step, &own));
    Some(Setup { context: own, steps, signature })
}

/// For each step, whether it and all others that write the same buffers are alike in every run.
fn done_once(context: &Context, steps: &[Step]) -> Vec<bool> {
    let is_fixed = context.buffers.iter().map(|buffer| {
        matches!(buffer.role, Role::Constant(_) | Role::Temporary)
            && !buffer.shape.iter().any(is_open)
    });
    let mut is_fixed = is_fixed.collect_vec();
    let mut is_once = vec![true; steps.len()];
    // A step of a concatenation can spoil the buffer of those before it, hence the rounds.
    loop {
        let mut changed = false;
        for (step, is_once) in steps.iter().zip(&mut is_once).filter(|(_, is_once)| **is_once) {
            let touches_fixed =
                step.accesses().iter().all(|(it, _)| is_fixed[it.buffer.0 as usize]);
            if !touches_fixed || needs_a_run(step) {
                buffers(step, true).for_each(|buffer| is_fixed[buffer.0 as usize] = false);
                (*is_once, changed) = (false, true);
            }
        }
        if !changed {
            return is_once;
        }
    }
}

fn buffers(step: &Step, written: bool) -> impl Iterator<Item = BufferId> {
    step.accesses().into_iter().filter(move |(_, writes)| *writes == written).map(|it| it.0.buffer)
}

/// Whether a step checks something or uses an open dim.
fn needs_a_run(step: &Step) -> bool {
    let accesses = step.accesses();
    let positions = accesses.iter().flat_map(|(access, _)| chain(&access.index, &access.guards));
    let in_formula = |formula: &Formula| {
        chain(formula.positions(), formula.bound_indices().map(|it| &it.extent)).any(is_open)
    };
    chain(positions, step.loops.iter().map(|index| &index.extent)).any(is_open)
        || match &step.work {
            Work::Stage(stage) => {
                matches!(stage.sink, Sink::Check { .. }) || in_formula(&stage.formula)
            }
            Work::Sequence(sequence) => {
                in_formula(&sequence.header) || sequence.steps.iter().any(needs_a_run)
            }
            Work::Product(product) => {
                is_open(&product.points())
                    || product.epilogue.iter().any(|it| in_formula(&it.formula))
            }
        }
}

fn is_open(dim: &Dim) -> bool {
    dim.any_atom(&mut |atom| matches!(atom, Atom::Symbol(_)))
}
