//! The code of a GEMM, whose outline `choose/gemm.rs` shows.

mod axis;
mod copy;
mod epilogue;
mod fma;
mod main_loop;
mod split_k;
mod tensor_core;

use gradfuse_ir::kernel::{MemoryId, Register, Variable, VectorType};
use gradfuse_ir::{Comparison, DType, Dim};
use itertools::chain;

use super::subgroup::thread;
use crate::emit::{Code, Emitted, KernelBuilder};
use crate::gpu::schedule::{Epilogue, Gemm, Grid, MmaAtom};
use crate::loop_ir::{Context, points_of};

/// The instructions of an MMA atom.
trait EmitAtom {
    /// A thread's sums, at zero. Those of one slab follow each other.
    fn accumulators(&self, gemm: &Gemm, code: &mut Code) -> Vec<Variable>;

    /// Adds to the sums the product of the tiles in one `stage`.
    fn multiply(&self, gemm: &Gemm, builder: &mut KernelBuilder, stage: Stage, sums: &[Variable]);

    /// Where a thread's sums of one slab belong in it.
    fn fragments(&self, gemm: &Gemm, code: &mut Code, sums: &[Variable]) -> Vec<Fragment>;
}

/// The place of one pair of tiles in shared memory.
#[derive(Clone, Copy)]
struct Stage {
    memory: MemoryId,
    dtype: DType,
    start: Register,
}

/// A thread's sums of neighbouring columns.
struct Fragment {
    row: Dim,
    column: Dim,
    value: Register,
}

impl Gemm {
    pub(super) fn emit(&self, context: &Context) -> Vec<Emitted> {
        let first = launch(&self.grid, &self.epilogue, context, |builder| {
            let slab = self.atom.slab_rows() * self.atom.slab_pitch(self.tile) * self.sum_width();
            let (dtype, start) = (self.atom.dtype(), builder.code.index(0));
            let memory = builder.local(dtype, (self.stages * self.shared_tiles[1].end()).max(slab));
            let stage = Stage { memory, dtype, start };
            let corner = [0, 1].map(|side| {
                builder.dim(&(Dim::from(&self.tiles[side]) * i64::from(self.tile.sides()[side])))
            });
            let sums = self.main_loop(builder, corner, stage);
            self.write_back(builder, corner, &sums, stage);
        });
        chain([first], self.split_k.as_ref().map(|sum| sum.emit(self, context))).collect()
    }

    fn atom(&self) -> &dyn EmitAtom {
        match &self.atom {
            MmaAtom::Fma(fma) => fma,
            MmaAtom::TensorCore(core) => core,
        }
    }

    /// The elements of shared memory that a sum takes.
    fn sum_width(&self) -> u32 {
        (self.dtype.size() / self.atom.dtype().size()) as u32
    }
}

impl Stage {
    /// The constant comes last, so that it becomes part of the instruction and takes no register.
    fn offset(self, builder: &mut KernelBuilder, within: &Dim) -> Register {
        let (constant, moving) = within.partition(|term| term.atoms.is_empty());
        let [constant, moving] = [constant, moving].map(|part| builder.dim(&part));
        let base = builder.code.add(moving, self.start);
        builder.code.add(base, constant)
    }
}

/// A kernel in each of whose blocks `body` runs.
fn launch(
    grid: &Grid,
    epilogue: &Epilogue,
    context: &Context,
    body: impl FnOnce(&mut KernelBuilder),
) -> Emitted {
    let mut builder = KernelBuilder::new(&grid.task, context);
    builder.divides_narrowly = true;
    epilogue.nest.targets().for_each(|to| builder.mark_written(to.buffer));
    let (number, own) = (builder.dim(&(&grid.task).into()), thread(&mut builder.code));
    builder.bind(&grid.thread, own);
    builder.bind_digits(&grid.digits, number);
    let has_work = match points_of(&grid.digits) {
        count if count == grid.task.extent => builder.code.truth(),
        count => {
            let count = builder.dim(&count);
            builder.code.compare(Comparison::Lt, number, count)
        }
    };
    builder.code.open_if(has_work);
    body(&mut builder);
    builder.code.close();
    let mut emitted = builder.finish(grid.threads);
    emitted.kernel.min_blocks = grid.min_blocks;
    emitted
}

fn zeros(code: &mut Code, ty: VectorType, count: u32) -> Vec<Variable> {
    let zero = code.constant(0.into(), ty.dtype);
    let zero = code.splat(zero, ty.lanes);
    (0..count).map(|_| code.variable(zero)).collect()
}
