//! Runs a scatter on several rows at once, where all take the same indices. Each index is then
//! loaded and checked once for them all, and additions to one element no longer wait in line.

use gradfuse_ir::{Dim, Index};

use super::width::chooses_along;
use crate::fuse::Nest;
use crate::loops::{Sink, Stage};

const ROWS: i64 = 8;

/// A nest for the whole blocks of rows, and one for the rest.
pub(super) fn jammed(nest: &Nest) -> Option<[Nest; 2]> {
    let ([stage], [.., rows, inner]) = (&nest.stages[..], &nest.loops[..]) else { return None };
    let Sink::Scatter { to, .. } = &stage.sink else { return None };
    let offset = &to.index[0];
    if !offset.depends_on(rows) || chooses_along(stage, offset, rows) || inner.extent.has_indices()
    {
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
    let (blocks, rest) = (length.floor_div(ROWS), length.modulo(ROWS));
    Some([part(blocks, 0.into(), ROWS), part(rest.clone(), length - rest, 1)])
}
