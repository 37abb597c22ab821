//! Schedules: how each target runs a fused kernel, down to loops, vectors and threads.

mod accumulator;
mod arithmetic;
mod code;
mod cpu;
mod evaluate;
mod frame;
mod gpu;
mod strip;
mod sweep;

use gradfuse_ir::kernel::Kernel;
use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Target};

pub(crate) use cpu::product::pack_factors;
pub(crate) use frame::scratch_stride;

use crate::fuse::Fused;
use crate::loops::Context;

/// A kernel, and the arguments to launch it with.
pub(crate) struct Scheduled {
    pub kernel: Kernel,
    pub buffers: Vec<BufferId>,
    pub sizes: Vec<Dim>,
    pub tasks: Dim,
}

/// The launches, in order. A target may add buffers of its own, and the nests that fill them.
pub(crate) fn schedule(fused: &mut Fused, context: &mut Context, target: Target) -> Vec<Scheduled> {
    match (target, fused.product.take()) {
        (Target::Cpu(level), None) => vec![cpu::schedule(fused, context, level)],
        (Target::Cpu(level), Some(product)) => {
            vec![cpu::product::schedule(fused, product, context, level)]
        }
        (Target::Cuda { .. }, None) => vec![gpu::schedule(fused, context)],
        (Target::Cuda { sm }, Some(product)) => gpu::product::schedule(&product, context, sm),
    }
}
