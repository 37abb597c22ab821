//! Arithmetic on the indices and extents of loops.

use gradfuse_ir::{Atom, Dim, Index, strides};
use itertools::{Itertools, izip};

pub(crate) fn substituted(dim: &Dim, values: &[(Index, Dim)]) -> Dim {
    dim.substitute(&|atom| {
        values.iter().find(|(index, _)| atom.is_index(index)).map(|(_, value)| value.clone())
    })
}

pub(crate) fn points_of(loops: &[Index]) -> Dim {
    loops.iter().map(|index| &index.extent).product()
}

/// The row-major number of the point at which `loops` are.
pub(crate) fn position_in(loops: &[Index]) -> Dim {
    loops.iter().fold(0.into(), |position, index| position * &index.extent + Dim::from(index))
}

/// The point of `shape` that has this row-major number. The first length is not looked at.
pub(crate) fn point_at(position: Dim, shape: &[Dim]) -> Vec<Dim> {
    let (mut rest, mut point) = (position, Vec::new());
    for length in shape[1..].iter().rev() {
        point.push(rest.modulo(length));
        rest = rest.floor_div(length);
    }
    point.into_iter().chain([rest]).rev().collect()
}

pub(crate) fn row_major_offset(index: &[Dim], shape: &[Dim]) -> Dim {
    index.iter().zip(strides(shape)).map(|(position, stride)| position * stride).sum()
}

/// Whether `dim` is a linear function of the counter of two loops that run as one.
pub(crate) fn joins(dim: &Dim, outer: &Index, inner: &Index) -> bool {
    let strides = dim.stride_along(outer).zip(dim.stride_along(inner));
    strides.is_some_and(|(long, short)| long == short * &inner.extent)
}

/// The extent of a loop. For the loop over one tile, it is that of the first, which is the longest.
pub(crate) fn longest(index: &Index) -> Dim {
    index.extent.substitute(&|atom| matches!(atom, Atom::Index(_)).then(|| 0.into()))
}

/// The position in `source` of the element at `index` in `shape`. Runs of axes with the same
/// number of elements are mapped apart, so that untouched axes keep their plain positions.
pub(crate) fn reshaped(index: &[Dim], shape: &[Dim], source: &[Dim]) -> Vec<Dim> {
    let elements = |lengths: &[Dim]| lengths.iter().product::<Dim>();
    let ends = (1..=shape.len()).cartesian_product(1..=source.len());
    let (end, source_end) = ends
        .into_iter()
        .find(|&(end, source_end)| elements(&shape[..end]) == elements(&source[..source_end]))
        .unwrap_or((shape.len(), source.len()));
    let mut rest = row_major_offset(&index[..end], &shape[..end]);
    let mut position = Vec::new();
    for (length, stride) in izip!(source, strides(&source[..source_end])) {
        let digit = if length.is(1) { 0.into() } else { rest.floor_div(&stride) };
        rest = rest - &digit * stride;
        position.push(digit);
    }
    if source_end < source.len() {
        position.extend(reshaped(&index[end..], &shape[end..], &source[source_end..]));
    }
    position
}

/// If `dim` is built from `index` and constants by sums, multiples and divisions: a step of the
/// index that changes it by the same amount everywhere.
pub(crate) fn period_of(dim: &Dim, index: &Index) -> Option<i64> {
    dim.terms().iter().try_fold(1, |period, term| {
        let own = match &term.atoms[..] {
            [] => 1,
            [atom] if atom.is_index(index) => 1,
            [Atom::Div(a, b)] => {
                period_of(a, index)?.checked_mul(b.as_constant().filter(|&b| b > 0)?)?
            }
            _ => return None,
        };
        common_multiple(period, own)
    })
}

pub(crate) fn common_multiple(a: i64, b: i64) -> Option<i64> {
    (a / num_integer::gcd(a, b)).checked_mul(b)
}

/// The ids of the indices on which some dims depend.
pub(crate) fn ids_in<'d>(dims: impl Iterator<Item = &'d Dim>) -> Vec<u32> {
    let mut ids = Vec::new();
    for dim in dims {
        dim.for_each_atom(|atom| {
            if let Atom::Index(index) = atom {
                ids.push(index.id);
            }
        });
    }
    ids
}
