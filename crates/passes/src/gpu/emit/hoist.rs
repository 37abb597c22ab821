//! Load hoisting: moves loads of memory that the kernel never writes out of their loops and branches.
//!
//! Nests that give a thread the same elements then share one load, so a row that is read several
//! times stays in registers.

use gradfuse_ir::kernel::Register;
use gradfuse_ir::{BinaryOp, Index};
use itertools::chain;

use crate::emit::{Code, KernelBuilder};
use crate::loop_ir::{Access, LoopKernel, Spread};

/// The indices that have values at some rank in a row, and when those are in range.
#[derive(Clone)]
pub(super) struct HoistScope {
    /// Those of the rows come first.
    limits: Vec<Limit>,
    row_depth: usize,
    /// Where the loads go that are the same for all rows.
    task_depth: usize,
}

#[derive(Clone)]
struct Limit {
    /// With none, it applies to every load.
    indices: Vec<u32>,
    holds: Register,
}

/// A load may move up to the block at `depth`, if it is made only where `condition` holds.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub depth: usize,
    pub condition: Register,
}

impl HoistScope {
    /// The loop over the rows must be the innermost that is open.
    pub fn of_row(
        code: &mut Code,
        kernel: &LoopKernel,
        across_rows: bool,
        is_active: Register,
    ) -> Self {
        let task = vec![kernel.tasks().index.id];
        let (with_rows, apart) = match kernel.tasks().spread {
            // Such a load depends on the task only through the alignment of its row.
            Spread::Dealt => (Vec::new(), Some(Limit { indices: task, holds: code.truth() })),
            Spread::Consecutive | Spread::Grouped(_) => (task, None),
        };
        let indices = kernel.rows.iter().map(|index| index.id).chain(with_rows).collect();
        let limits = chain([Limit { indices, holds: is_active }], apart).collect();
        let row_depth = code.current_depth();
        let task_depth = if across_rows { 0 } else { row_depth };
        Self { limits, row_depth, task_depth }
    }

    /// The scope in which `indices` have values too, which are in range where `holds`.
    pub fn inside(&self, code: &mut Code, indices: &[Index], mut holds: Register) -> Self {
        if indices.iter().any(|index| index.extent.has_indices()) {
            holds = code.binary(BinaryOp::And, self.limits[0].holds, holds);
        }
        let mut inner = self.clone();
        inner.limits.push(Limit { indices: indices.iter().map(|it| it.id).collect(), holds });
        inner
    }

    /// `None` if the element can change, or if the data chooses it.
    pub fn destination(&self, builder: &mut KernelBuilder, access: &Access) -> Option<Destination> {
        let used = access.index_ids();
        let is_known = |id| self.limits.iter().any(|limit| limit.indices.contains(id));
        if !builder.is_read_only(access.buffer) || !used.iter().all(is_known) {
            return None;
        }
        let is_used = |limit: &Limit| limit.indices.iter().any(|id| used.contains(id));
        let limits = self.limits.iter().filter(|it| it.indices.is_empty() || is_used(it));
        let always = builder.code.truth();
        let condition =
            builder.code.combine(BinaryOp::And, always, limits.map(|it| it.holds).collect());
        let depth = if is_used(&self.limits[0]) { self.row_depth } else { self.task_depth };
        Some(Destination { depth, condition })
    }
}
