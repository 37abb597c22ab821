//! What multiplies the panels: the ordinary cores, or the tensor cores.

use gradfuse_ir::kernel::{Register, Variable, VectorType};
use gradfuse_ir::{DType, Dim};

use super::Threads;
use super::factor::Factor;
use super::panel::{Area, Panel};
use crate::schedule::code::Code;
use crate::schedule::frame::Frame;

pub(super) trait Cores {
    fn threads(&self) -> u32;

    /// The dtype of the panels.
    fn dtype(&self) -> DType;

    /// The left panel, and the right one after it.
    fn panels(&self, factors: &[Factor; 2]) -> [Panel; 2];

    fn slab(&self) -> Slab;

    /// A thread's sums, at zero. Those of one slab follow each other.
    fn start(&self, code: &mut Code) -> Vec<Variable>;

    /// Adds the product of the panels to the sums.
    fn multiply(&self, frame: &mut Frame, step: Step, sums: &[Variable]);

    /// Where a thread's sums of one slab belong in it.
    fn pieces(&self, code: &mut Code, threads: &Threads, sums: &[Variable]) -> Vec<Piece>;
}

#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub panels: [Panel; 2],
    pub area: Area,
    pub threads: &'a Threads,
}

/// Consecutive rows of a tile, in which every thread has sums. The sums pass through shared memory
/// one slab at a time.
#[derive(Clone, Copy)]
pub(super) struct Slab {
    pub rows: u32,
    /// The elements from one row to the next.
    pub pitch: u32,
}

/// The sums of neighbouring columns.
pub(super) struct Piece {
    pub row: Dim,
    pub column: Dim,
    pub value: Register,
}

pub(super) fn zeros(code: &mut Code, ty: VectorType, count: u32) -> Vec<Variable> {
    let zero = code.constant(0.into(), ty.dtype);
    let zero = code.splat(zero, ty.lanes);
    (0..count).map(|_| code.variable(zero)).collect()
}
