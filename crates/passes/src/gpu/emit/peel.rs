//! Where the middle and the ends of a peeled loop lie, in one execution of it.

use gradfuse_ir::kernel::Register;
use gradfuse_ir::{BinaryOp, Comparison, Dim};

use crate::emit::{Code, KernelBuilder};
use crate::gpu::schedule::Peel;

#[derive(Clone, Copy)]
pub(super) struct PeelBounds {
    /// The vectors of the middle.
    pub vectors: Register,
    /// The count of the positions that [`Self::point_in_ends`] takes.
    pub in_ends: Register,
    unit: Register,
    /// The positions before the loop's first point.
    idle: Register,
    middle: Register,
}

impl PeelBounds {
    /// The loops around the peeled one must be open.
    pub fn new(peel: &Peel, builder: &mut KernelBuilder) -> Self {
        let [length, prologue] = [&peel.index.extent, &peel.prologue].map(|dim| builder.dim(dim));
        let slack = |it: &Dim| it.with_index(&peel.index, &0.into()).modulo(i64::from(peel.lanes));
        let slacks = peel.tested.iter().map(|offset| builder.dim(&slack(offset))).collect();

        let code = &mut builder.code;
        let (zero, unit, lanes) = (code.index(0), code.index(peel.unit), code.index(peel.lanes));
        let rest = code.subtract(length, prologue);
        let rest = code.binary(BinaryOp::Max, rest, zero);
        let units = code.quotient(rest, unit);
        let whole = code.multiply(units, unit);
        let slack = code.combine(BinaryOp::Add, zero, slacks);
        let agree = code.compare(Comparison::Eq, slack, zero);
        let middle = code.select(agree, whole, zero);
        let (idle, outside) = (code.subtract(unit, prologue), code.subtract(length, middle));
        let in_ends = code.add(idle, outside);
        Self { vectors: code.quotient(middle, lanes), in_ends, unit, idle, middle }
    }

    /// The loop's point at a position in the ends, and whether there is one.
    pub fn point_in_ends(self, code: &mut Code, position: Register) -> (Register, Register) {
        let before = code.subtract(position, self.idle);
        let after = code.add(before, self.middle);
        let is_before = code.compare(Comparison::Lt, position, self.unit);
        (code.select(is_before, before, after), code.compare(Comparison::Ge, position, self.idle))
    }
}
