//! Splits off the work that is done once, when a program is loaded: the kernels that depend on
//! constants alone, such as the packing of weights.

mod inline;
mod interchange;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Atom, DType, Dim, Signature, Type};
use itertools::Itertools;

pub(crate) use inline::inline_maps;
pub(crate) use interchange::follow_sources;

use crate::graph::constants::LEAST_QUANTIZED;
use crate::loop_ir::{Context, Footprint, Item, LoopKernel, LoopProgram, Role, Sink};
use crate::target::MachineModel;

/// The setup has no inputs, and its outputs are the buffers that runs read, which are then `Kept`.
pub(crate) fn split_off(program: &mut LoopProgram, _: &MachineModel) {
    let LoopProgram { kernels, context, .. } = program;
    let mut is_once = done_once(kernels, context).into_iter();
    let once = kernels.extract_if(.., |_| is_once.next() == Some(true));
    let once = once.flat_map(|kernel| kernel.body).collect();
    program.setup = setup_of(once, kernels, context).map(Box::new);
}

fn setup_of(
    once: Vec<Item>,
    each_run: &[LoopKernel],
    context: &mut Context,
) -> Option<LoopProgram> {
    let written = Footprint::of(&once).writes;
    let reads = each_run.iter().flat_map(LoopKernel::accesses).filter(|(_, writes)| !writes);
    let kept =
        reads.map(|(it, _)| it.buffer).filter(|it| written.contains(it)).unique().collect_vec();
    if kept.is_empty() {
        return None;
    }

    let mut own = context.clone();
    (own.checks, own.failures) = (Vec::new(), None);
    for buffer in own.buffers.iter_mut().filter(|it| matches!(it.role, Role::Output(_))) {
        buffer.role = Role::Temporary;
    }
    let mut outputs = Vec::new();
    for (position, buffer) in kept.into_iter().enumerate() {
        own.buffer_mut(buffer).role = Role::Output(position);
        let buffer = context.buffer_mut(buffer);
        buffer.role = Role::Kept(position);
        outputs.push((position.to_string(), Type::new(buffer.dtype, [buffer.elements()])));
    }
    Some(LoopProgram::unfused(Signature { outputs, ..Signature::default() }, own, once))
}

/// For each kernel, whether it and all others that write the same buffers are alike in every run.
fn done_once(kernels: &[LoopKernel], context: &Context) -> Vec<bool> {
    let is_fixed = context.buffers.iter().map(|buffer| {
        matches!(buffer.role, Role::Constant(_) | Role::Temporary)
            && !buffer.shape.iter().any(is_open)
    });
    let mut is_fixed = is_fixed.collect_vec();
    let mut is_once = vec![true; kernels.len()];
    // One part of a concatenation can spoil the buffer of those before it, hence the rounds.
    loop {
        let mut changed = false;
        for (kernel, is_once) in kernels.iter().zip(&mut is_once).filter(|(_, is_once)| **is_once) {
            let footprint = Footprint::of(&kernel.body);
            if !footprint.buffers().all(|buffer| is_fixed[buffer.0 as usize])
                || needs_a_run(kernel)
                || decodes(&footprint, context)
            {
                footprint.writes.iter().for_each(|buffer| is_fixed[buffer.0 as usize] = false);
                (*is_once, changed) = (false, true);
            }
        }
        if !changed {
            return is_once;
        }
    }
}

/// Whether a kernel expands a quantised weight. To keep its result would undo the saving.
fn decodes(footprint: &Footprint, context: &Context) -> bool {
    let large = |buffer: BufferId| {
        let buffer = context.buffer(buffer);
        (buffer.elements().as_constant() >= Some(LEAST_QUANTIZED)).then_some(buffer.dtype)
    };
    footprint.buffers().filter_map(large).any(|dtype| matches!(dtype, DType::I8 | DType::U8))
        && footprint.writes.iter().filter_map(|&it| large(it)).any(|dtype| dtype.size() > 1)
}

/// Whether a kernel checks something or uses an open dim.
fn needs_a_run(kernel: &LoopKernel) -> bool {
    let mut stmts = kernel.nests().into_iter().flat_map(|nest| &nest.stmts);
    stmts.any(|it| matches!(it.sink, Sink::Check { .. }))
        || kernel.items().any(|item| item.any_dim(&is_open))
}

fn is_open(dim: &Dim) -> bool {
    dim.any_atom(&mut |atom| matches!(atom, Atom::Symbol(_)))
}
