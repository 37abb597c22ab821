//! What the emitters of all targets share, to turn a scheduled kernel into kernel IR.

mod accumulator;
mod arithmetic;
mod builder;
mod code;
mod dead_code;
mod evaluate;
mod vector;

use gradfuse_ir::Dim;
use gradfuse_ir::kernel::Kernel;
use gradfuse_ir::plan::{BufferId, Work};

pub(crate) use accumulator::{Accumulator, TERMS_PER_BLOCK};
pub(crate) use builder::{KernelBuilder, scratch_stride};
pub(crate) use code::{Code, Epoch};
pub(crate) use evaluate::{Loader, evaluate, evaluate_nest, evaluate_rows, record_failure};
pub(crate) use vector::{LaneValues, VectorIteration};

/// A kernel, and the arguments to launch it with.
pub(crate) struct Emitted {
    pub kernel: Kernel,
    pub buffers: Vec<BufferId>,
    pub sizes: Vec<Dim>,
    pub tasks: Dim,
    /// For a launch that a schedule has added, whose work is not that of its loop kernel.
    pub work: Option<Work>,
}
