//! The elementwise work on a block of finished sums.

use gradfuse_ir::kernel::{MemoryId, Register};
use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{DType, Dim, Index};

use itertools::Itertools;

use super::blocks::Blocks;
use crate::fuse::Nest;
use crate::loops::{Access, Context, Product, Role};
use crate::schedule::cpu::nest;
use crate::schedule::cpu::streaming::Streamed;
use crate::schedule::cpu::width::Width;
use crate::schedule::frame::Frame;

pub(super) struct Epilogue {
    nest: Nest,
    /// One block, row by row.
    sums: BufferId,
    dtype: DType,
    rows: i64,
    elements: i64,
}

impl Epilogue {
    /// Takes the product's stages, for the current blocks of its tiled loop and of its lanes.
    pub fn new(product: &mut Product, axes: [(&Index, &Blocks); 2], context: &mut Context) -> Self {
        let loops = axes.map(|(_, blocks)| context.index(blocks.length()));
        let [rows, width] =
            axes.map(|(_, it)| it.size.as_constant().expect("tiles have a fixed size"));
        let elements = rows * width;
        let sums = context.add_buffer(product.dtype, vec![elements.into()], Role::Scratch);
        let sum = Access::new(sums, vec![Dim::from(&loops[0]) * width + &loops[1]]);

        let mut stages = std::mem::take(&mut product.epilogue);
        for stage in &mut stages {
            for ((whole, blocks), own) in axes.iter().zip(&loops) {
                stage.map_dims(&|dim| dim.with_index(whole, &(blocks.start() + own)));
            }
            let totals = stage.formula.loads_mut().filter(|it| it.buffer == product.total.buffer);
            totals.for_each(|total| *total = sum.clone());
        }
        Self {
            nest: Nest { loops: loops.into(), stages },
            sums,
            dtype: product.dtype,
            rows,
            elements,
        }
    }

    /// Makes room for this many blocks of sums.
    pub fn prepare(&self, frame: &mut Frame, blocks: i64) -> MemoryId {
        let targets = self.nest.stages.iter().filter_map(|stage| stage.sink.target());
        targets.map(|to| to.buffer).chain([self.sums]).for_each(|it| frame.mark_written(it));
        frame.local(self.dtype, (blocks * self.elements) as u32)
    }

    /// Asks for the lines that the block will read and write at one column, to have them by then.
    pub fn prefetch(&self, frame: &mut Frame, column: Register) {
        let [row, lane] = [0, 1].map(|axis| &self.nest.loops[axis]);
        frame.bind(lane, column);
        let stages =
            self.nest.stages.iter().filter(|it| it.formula.bound_indices().next().is_none());
        let accesses = stages.flat_map(|stage| stage.formula.loads().chain(stage.sink.target()));
        for access in accesses.unique_by(|access| access.buffer) {
            let offset = &access.index[0];
            let is_streamed =
                offset.depends_on(row) && offset.stride_along(lane).is_some_and(|it| it.is(1));
            if is_streamed && frame.is_argument(access.buffer) && access.buffer != self.sums {
                for number in 0..self.rows {
                    let offset = frame.dim(&offset.with_index(row, &number.into()));
                    frame.prefetch(access.buffer, offset);
                }
            }
        }
    }

    pub fn emit(&self, frame: &mut Frame, sums: MemoryId, origin: Register) {
        frame.put(self.sums, sums, origin);
        nest::emit(frame, &self.nest, Width::interleaved(&self.nest), &Streamed::default(), &[]);
    }
}
