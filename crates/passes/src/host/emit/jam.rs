//! Unroll-and-jam of the loop around a nest's innermost.

use gradfuse_ir::{Dim, Index};

use crate::loop_ir::Nest;

/// A nest that takes `factor` rows at each point, and one for the remainder.
pub(super) fn jammed(nest: &Nest, factor: i64) -> [Nest; 2] {
    let position = nest.loops.len() - 2;
    let rows = &nest.loops[position];
    let part = |extent: Dim, start: Dim, count: i64| {
        let counter = Index { id: rows.id, extent };
        let stmts = (0..count).flat_map(|row| {
            let mut copy = nest.clone();
            copy.substitute(&[(rows.clone(), Dim::from(&counter) * count + &start + row)]);
            copy.stmts
        });
        let (stmts, mut loops) = (stmts.collect(), nest.loops.clone());
        loops[position] = counter;
        Nest { loops, stmts }
    };
    let length = rows.extent.greatest(0);
    let (blocks, rest) = (length.floor_div(factor), length.modulo(factor));
    [part(blocks, 0.into(), factor), part(rest.clone(), length - rest, 1)]
}
