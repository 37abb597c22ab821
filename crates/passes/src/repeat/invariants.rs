//! Loop-invariant code motion for repeats. What is the same in every turn, such as the packing of a
//! weight, runs once before the first.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::loop_ir::{Footprint, LoopKernel, LoopProgram, Role};
use crate::target::MachineModel;

pub(crate) fn hoist_invariants(program: &mut LoopProgram, _: &MachineModel) {
    let (kernels, context) = (std::mem::take(&mut program.kernels), &program.context);
    for (turns, kernels) in &kernels.into_iter().chunk_by(|kernel| kernel.turns.clone()) {
        let (mut repeated, mut changing) = (Vec::new(), BTreeSet::new());
        for kernel in kernels {
            let footprint = Footprint::of(&kernel.body);
            let varies = turns.as_ref().is_some_and(|turns| {
                let changes = |id| {
                    let buffer = context.buffer(id);
                    changing.contains(&id)
                        || matches!(buffer.role, Role::Previous(_))
                        || buffer.shape.iter().any(|length| turns.vary(length))
                };
                footprint.buffers().any(changes)
                    || kernel.items().any(|item| item.any_dim(&|dim| turns.vary(dim)))
            });
            if varies {
                changing.extend(footprint.writes);
                repeated.push(kernel);
            } else {
                program.kernels.push(LoopKernel { turns: None, ..kernel });
            }
        }
        program.kernels.extend(repeated);
    }
}
