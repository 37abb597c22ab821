//! Runs a scatter on several rows at once, where all take the same indices. Each index is then
//! loaded and checked once for them all, and additions to one element no longer wait in line.

use gradfuse_ir::{Dim, Index};

use super::ROWS_AT_ONCE;
use super::width::{Width, chooses_along};
use crate::fuse::Nest;
use crate::loops::{Sink, Stage};

/// Whether the nest is a scalar scatter whose indices do not change with `rows`.
pub(super) fn shares_indices(nest: &Nest, rows: &Index) -> bool {
    let ([stage], Some(inner)) = (&nest.stages[..], nest.loops.last()) else { return false };
    matches!(&stage.sink, Sink::Scatter { to, .. } if !chooses_along(stage, &to.index[0], rows))
        && !inner.extent.has_indices()
        && Width::of(nest).lanes == 1
}

/// A nest for the whole blocks of rows, and one for the rest.
pub(super) fn jammed(nest: &Nest) -> Option<[Nest; 2]> {
    let ([stage], [.., rows, _]) = (&nest.stages[..], &nest.loops[..]) else { return None };
    if !(shares_indices(nest, rows) && stage.sink.target()?.index[0].depends_on(rows)) {
        return None;
    }
    let part = |extent: Dim, start: Dim, count: i64| {
        let counter = Index { id: rows.id, extent };
        let copy = |row: i64| -> Stage {
            let mut copy = stage.clone();
            copy.map_dims(&|dim| {
                dim.with_index(rows, &(Dim::from(&counter) * count + &start + row))
            });
            copy
        };
        let (stages, mut loops) = ((0..count).map(copy).collect(), nest.loops.clone());
        loops[nest.loops.len() - 2] = counter;
        Nest { loops, stages }
    };
    let length = rows.extent.greatest(0);
    let (blocks, rest) = (length.floor_div(ROWS_AT_ONCE), length.modulo(ROWS_AT_ONCE));
    Some([part(blocks, 0.into(), ROWS_AT_ONCE), part(rest.clone(), length - rest, 1)])
}
