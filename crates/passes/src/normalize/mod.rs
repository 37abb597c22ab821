//! Fits the loops of each nest to the memory that it touches, before any are fused.

mod interchange;
mod short_loops;
mod split;

pub(crate) use interchange::interchange;
pub(crate) use short_loops::lengthen_loops;
pub(crate) use split::{divided_loop, split, split_loops};

use crate::loop_ir::{Context, Item, LoopProgram, Matmul};
use crate::target::MachineModel;

/// Loop collapsing, so that a matmul's tiles can span several of its rows' or columns' loops.
pub(crate) fn collapse_matmuls(program: &mut LoopProgram, _: &MachineModel) {
    update_matmuls(program, |matmul, context| {
        matmul.collapse(|matmul| &mut matmul.m, context);
        matmul.collapse(|matmul| &mut matmul.n, context);
    });
}

fn update_matmuls(program: &mut LoopProgram, mut update: impl FnMut(&mut Matmul, &mut Context)) {
    for item in program.kernels.iter_mut().flat_map(|kernel| &mut kernel.body) {
        if let Item::Matmul(matmul) = item {
            update(matmul, &mut program.context);
        }
    }
}
