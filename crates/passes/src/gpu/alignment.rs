//! What the shapes prove about accesses. A GPU faults on a wide one that is off its alignment.

use gradfuse_ir::{Atom, DType, Dim, Index, Term};

use crate::loop_ir::{Access, Nest};
use crate::target::gpu::{MAX_LANES, SECTOR_BYTES, VECTOR_BYTES};

pub(super) fn sector_elements(dtype: DType) -> u32 {
    SECTOR_BYTES / dtype.size() as u32
}

/// The elements of the widest access.
pub(super) fn vector_lanes(dtype: DType) -> u32 {
    (VECTOR_BYTES / dtype.size() as u32).min(MAX_LANES)
}

/// The loads and stores whose element changes with `index`.
pub(super) fn moving_accesses<'n>(
    nest: &'n Nest,
    index: &Index,
) -> impl Iterator<Item = &'n Access> {
    let accesses = nest.stmts.iter().flat_map(|stmt| stmt.accesses()).map(|(access, _)| access);
    accesses.filter(|access| access.flat().depends_on(index))
}

/// Whether neighbouring points of `index` use neighbouring elements, all or none of them.
pub(super) fn is_consecutive(access: &Access, index: &Index) -> bool {
    access.flat().stride_along(index).is_some_and(|stride| stride.is(1))
        && !access.guards.iter().any(|guard| guard.depends_on(index))
}

/// Whether `offset` is a multiple of `lanes` wherever `index` is one.
pub(super) fn is_aligned(offset: &Dim, index: &Index, lanes: u32) -> bool {
    is_multiple(&offset.with_index(index, &(Dim::from(index) * i64::from(lanes))), lanes)
}

pub(super) fn is_multiple(dim: &Dim, factor: u32) -> bool {
    let has_factor = |atom: &Atom| match atom {
        Atom::Min(a, b) | Atom::Max(a, b) => is_multiple(a, factor) && is_multiple(b, factor),
        Atom::Symbol(symbol) => symbol.factor % i64::from(factor) == 0,
        Atom::Index(_) | Atom::Div(..) => false,
    };
    dim.terms().iter().all(|Term { atoms, coefficient }| {
        coefficient % i64::from(factor) == 0 || atoms.iter().any(has_factor)
    })
}
