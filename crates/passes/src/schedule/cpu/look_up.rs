//! Gathers from a short axis by permuting registers.

use gradfuse_ir::kernel::{Expression, Register, VectorType};
use gradfuse_ir::{Atom, Comparison, DType, Term};

use super::load::Reader;
use crate::loops::Access;
use crate::schedule::frame::Frame;

/// An axis of at most this many elements is loaded whole and indexed in registers.
const LONGEST_TABLE: i64 = 48;
const TABLE_LANES: u32 = 16;

impl Reader<'_> {
    /// Elements that the data chooses along one short axis, which begins at `base`.
    pub fn looked_up(
        &self,
        frame: &mut Frame,
        access: &Access,
        base: Register,
        offsets: Register,
    ) -> Option<Register> {
        let varies = |term: &Term| term.atoms.iter().any(|atom| self.strip.varies(frame, atom));
        let along = access.index[0].partition(varies).0;
        let Some(Atom::Index(chosen)) = along.as_atom() else { return None };
        let dtype = frame.context.buffer(access.buffer).dtype;
        let (shortest, longest) = chosen.extent.range();
        if dtype.size() != 4 || shortest > LONGEST_TABLE.into() {
            return None;
        }
        let early = Self { here: frame.epoch_of(access.buffer, self.nest), ..*self };
        let entries = longest.clamp(1, LONGEST_TABLE.into()) as i64;
        let table = (0..entries).step_by(TABLE_LANES as usize).map(|first| {
            let first = frame.code.index(first);
            let offset = frame.code.add(base, first);
            early.vector(frame, access, offset, TABLE_LANES, true)
        });
        let table = table.collect();
        let narrowed = frame.code.narrowed(offsets);
        let picks = frame.code.cast(narrowed, DType::I32);
        let ty = VectorType { dtype, lanes: self.strip.lanes };
        let found = frame.code.pure(Expression::LookUp { table, picks }, ty);
        if longest <= LONGEST_TABLE.into() {
            return Some(found);
        }
        let (length, most) = (frame.dim(&chosen.extent), frame.code.index(LONGEST_TABLE));
        let is_long = frame.code.compare(Comparison::Gt, length, most);
        let (gather, _) = self.gather(frame, access, base, offsets);
        let gathered = frame.code.only_if(is_long, gather, ty);
        Some(frame.code.select(is_long, gathered, found))
    }
}
