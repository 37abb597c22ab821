//! Unroll-and-jam, for a scatter whose rows all take the same indices. Each index is then loaded
//! and checked once for several rows, and additions to one element no longer wait in line.
//!
//! ```text
//! for r, j { y[r, at[j]] += x[r, j] }      for r by 8, j {
//!                                            y[r, at[j]] += x[r, j]; ..; y[r + 7, at[j]] += ..
//!                                          }
//! ```

use gradfuse_ir::Index;

use super::vectorize::{self, chooses_along};
use crate::loop_ir::{Nest, Sink};
use crate::target::Host;

/// The iterations of the loop around the innermost to unroll, if any.
pub(super) fn factor(nest: &Nest, host: &Host) -> Option<i64> {
    let [.., rows, _] = &nest.loops[..] else { return None };
    let has_own_rows = || nest.targets().all(|to| to.flat().depends_on(rows));
    (shares_indices(nest, rows) && has_own_rows()).then_some(host.rows_at_once)
}

/// Whether the nest is a scalar scatter whose indices do not change with `rows`.
pub(super) fn shares_indices(nest: &Nest, rows: &Index) -> bool {
    let ([stmt], Some(inner)) = (&nest.stmts[..], nest.loops.last()) else { return false };
    matches!(&stmt.sink, Sink::Scatter { to, .. } if !chooses_along(stmt, to.flat(), rows))
        && !inner.extent.has_indices()
        && vectorize::plain(nest).lanes == 1
}
