//! The points that each thread of a step's grid has.

use gradfuse_ir::kernel::Register;
use gradfuse_ir::{BinaryOp, Comparison};

use crate::emit::{Code, KernelBuilder};
use crate::gpu::schedule::Subgroup;
use crate::gpu::schedule::step::{Axes, INNER, OUTER, ThreadGrid};

pub(super) type Slot = [u32; 2];

#[derive(Clone, Copy)]
pub(super) struct StepThreads {
    pub grid: ThreadGrid,
    pub is_active: Register,
}

impl StepThreads {
    /// Binds the indices of `axes`, and tells whether the thread has a point there.
    pub fn enter(self, builder: &mut KernelBuilder, axes: &Axes, slot: Slot) -> Register {
        let inside = [OUTER, INNER].into_iter().filter_map(|axis| {
            let index = axes[axis].as_ref()?;
            let (subgroup, end) = (self.grid.subgroup(axis), builder.dim(&index.extent));
            let (position, is_inside) = subgroup.at_iteration(&mut builder.code, slot[axis], end);
            builder.bind(index, position);
            Some(is_inside)
        });
        let inside = inside.collect();
        builder.code.combine(BinaryOp::And, self.is_active, inside)
    }

    /// Like [`Self::enter`], but for one alone of the threads that have the same point.
    pub fn enter_as_first(self, builder: &mut KernelBuilder, axes: &Axes, slot: Slot) -> Register {
        let (has_point, code) = (self.enter(builder, axes, slot), &mut builder.code);
        let missing = [OUTER, INNER].into_iter().filter(|&axis| axes[axis].is_none());
        let are_first = missing.map(|axis| is_first(self.grid.subgroup(axis), code)).collect();
        code.combine(BinaryOp::And, has_point, are_first)
    }
}

pub(super) fn is_first(subgroup: Subgroup, code: &mut Code) -> Register {
    let (rank, zero) = (subgroup.rank(code), code.index(0));
    code.compare(Comparison::Eq, rank, zero)
}

/// The slot of a value that has only these axes.
pub(super) fn within(slot: Slot, axes: &Axes) -> Slot {
    [OUTER, INNER].map(|axis| if axes[axis].is_some() { slot[axis] } else { 0 })
}
