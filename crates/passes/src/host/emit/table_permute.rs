//! Table permutes: a gather from a short axis loads it whole, and picks lanes in registers.
//!
//! ```text
//! gather(x, at[j..])      table = x[0..48]; permute(table, at[j..])
//! ```

use gradfuse_ir::kernel::{Expression, Register, VectorType};
use gradfuse_ir::{Atom, Comparison, DType, Term};

use super::load::HostLoader;
use crate::emit::KernelBuilder;
use crate::loop_ir::Access;
use crate::target::host::{LANES, LONGEST_TABLE};

impl HostLoader<'_> {
    /// Elements that the data chooses along one short axis, which begins at `base`.
    pub fn permuted(
        &self,
        builder: &mut KernelBuilder,
        access: &Access,
        base: Register,
        offsets: Register,
    ) -> Option<Register> {
        let varies =
            |term: &Term| term.atoms.iter().any(|atom| self.iteration.varies(builder, atom));
        let along = access.flat().partition(varies).0;
        let Some(Atom::Index(chosen)) = along.as_atom() else { return None };
        let dtype = builder.context.buffer(access.buffer).dtype;
        let (shortest, longest) = chosen.extent.range();
        if dtype.size() != 4 || shortest > LONGEST_TABLE.into() {
            return None;
        }
        let early = Self { here: builder.epoch_of(access.buffer, self.nest), ..*self };
        let entries = longest.clamp(1, LONGEST_TABLE.into()) as i64;
        let table = (0..entries).step_by(LANES as usize).map(|first| {
            let first = builder.code.index(first);
            let offset = builder.code.add(base, first);
            early.vector(builder, access, offset, LANES as u32, true)
        });
        let table = table.collect();
        let narrowed = builder.code.narrowed(offsets);
        let picks = builder.code.cast(narrowed, DType::I32);
        let ty = VectorType { dtype, lanes: self.iteration.lanes };
        let found = builder.code.pure(Expression::TablePermute { table, picks }, ty);
        if longest <= LONGEST_TABLE.into() {
            return Some(found);
        }
        let (length, most) = (builder.dim(&chosen.extent), builder.code.index(LONGEST_TABLE));
        let is_long = builder.code.compare(Comparison::Gt, length, most);
        let (gather, _) = self.gather(builder, access, base, offsets);
        let gathered = builder.code.only_if(is_long, gather, ty);
        Some(builder.code.select(is_long, gathered, found))
    }
}
