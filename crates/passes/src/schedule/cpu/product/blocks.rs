//! Cuts a run of loop points into blocks.

use gradfuse_ir::kernel::Register;
use gradfuse_ir::{BinaryOp, Dim, Index};

use crate::loops::Context;
use crate::schedule::frame::Frame;

pub(super) struct Blocks {
    /// Counts the blocks.
    pub index: Index,
    /// The points in each block but the last.
    pub size: Dim,
    pub points: Dim,
}

impl Blocks {
    pub fn of_size(points: &Dim, size: impl Into<Dim>, context: &mut Context) -> Self {
        let size = size.into();
        Self { index: context.index(points.ceil_div(&size)), size, points: points.clone() }
    }

    /// As few blocks of at most `limit` points as will do, but at least one, and about alike.
    pub fn even(points: &Dim, limit: impl Into<Dim>, context: &mut Context) -> Self {
        let count = points.ceil_div(limit).greatest(1);
        Self { size: points.ceil_div(&count), index: context.index(count), points: points.clone() }
    }

    pub fn count(&self) -> &Dim {
        &self.index.extent
    }

    pub fn are_whole(&self) -> bool {
        self.size.clone() * self.count() == self.points
    }

    pub fn start(&self) -> Dim {
        if self.count().is(1) { 0.into() } else { &self.size * Dim::from(&self.index) }
    }

    /// The points in the current block.
    pub fn length(&self) -> Dim {
        if self.are_whole() {
            self.size.clone()
        } else {
            (&self.points - self.start()).least(&self.size)
        }
    }

    /// Begins a loop over the current block. Gives the position in the block, and in the run.
    pub fn open_block(&self, frame: &mut Frame) -> (Register, Register) {
        let [zero, start, size, points] =
            [&0.into(), &self.start(), &self.size, &self.points].map(|dim| frame.dim(dim));
        let left = frame.code.subtract(points, start);
        let length =
            if self.are_whole() { size } else { frame.code.binary(BinaryOp::Min, size, left) };
        let counter = frame.code.open_loop(zero, length, 1);
        (counter, frame.code.add(start, counter))
    }
}
