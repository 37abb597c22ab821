//! The elementwise work on a tile of finished sums.

use gradfuse_ir::Comparison;
use gradfuse_ir::kernel::{MemoryId, Register};

use super::nest;
use crate::emit::KernelBuilder;
use crate::host::schedule::Epilogue;

impl Epilogue {
    /// Makes room on the stack for this many tiles of sums.
    pub(super) fn allocate(&self, builder: &mut KernelBuilder, tiles: i64) -> MemoryId {
        let targets = self.nest.targets().map(|to| to.buffer);
        targets.chain([self.sums]).for_each(|buffer| builder.mark_written(buffer));
        builder.local(builder.context.buffer(self.sums).dtype, (tiles * self.elements) as u32)
    }

    /// Asks for the lines that the tile will read and write at one column, to have them by then.
    pub(super) fn prefetch(&self, builder: &mut KernelBuilder, column: Register) {
        builder.bind(&self.nest.loops[1], column);
        for access in &self.prefetched {
            for row in 0..self.rows {
                let offset =
                    builder.dim(&access.flat().with_index(&self.nest.loops[0], &row.into()));
                builder.prefetch(access.buffer, offset);
            }
        }
    }

    pub(super) fn emit(&self, builder: &mut KernelBuilder, sums: MemoryId, origin: Register) {
        builder.put(self.sums, sums, origin);
        let Some(whole) = &self.whole else {
            return nest::emit(builder, &self.nest, &self.schedule);
        };
        let [columns, all] = [&self.nest, whole].map(|nest| builder.dim(&nest.loops[1].extent));
        for (nest, test) in [(whole, Comparison::Eq), (&self.nest, Comparison::Ne)] {
            let applies = builder.code.compare(test, columns, all);
            builder.code.open_if(applies);
            nest::emit(builder, nest, &self.schedule);
            builder.code.close();
        }
    }
}
