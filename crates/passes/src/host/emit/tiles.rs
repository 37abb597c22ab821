//! The loops that matmuls share: over the points of a tile, and the choice of a task's tiles.

use gradfuse_ir::kernel::Register;
use gradfuse_ir::{BinaryOp, Comparison, Dim, Index};

use crate::emit::KernelBuilder;
use crate::host::schedule::Tiling;
use crate::loop_ir::{Context, points_of};

impl Tiling {
    /// Begins a loop over the current tile. Gives the position in the tile, and among all points.
    pub(super) fn open(&self, builder: &mut KernelBuilder) -> (Register, Register) {
        let [zero, start, size, points] =
            [&0.into(), &self.start(), &self.size, &self.points].map(|dim| builder.dim(dim));
        let code = &mut builder.code;
        let left = code.subtract(points, start);
        let length = if self.is_exact() { size } else { code.binary(BinaryOp::Min, size, left) };
        let counter = code.open_loop(zero, length, 1);
        (counter, code.add(start, counter))
    }
}

/// A kernel whose `task` counts the points of `digits`. There is one even if they have none.
pub(super) fn task_for_each<'c>(
    task: &Index,
    digits: &[Index],
    context: &'c Context,
    body: impl FnOnce(&mut KernelBuilder),
) -> KernelBuilder<'c> {
    let mut builder = KernelBuilder::new(task, context);
    let [task, tasks] = [Dim::from(task), points_of(digits)].map(|dim| builder.dim(&dim));
    let has_work = builder.code.compare(Comparison::Lt, task, tasks);
    builder.code.open_if(has_work);
    builder.bind_digits(digits, task);
    body(&mut builder);
    builder.code.close();
    builder
}
