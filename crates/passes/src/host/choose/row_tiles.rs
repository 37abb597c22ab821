//! Register tiling, for a nest with operands or sums for each column, as in a norm with its
//! channels last. Those then stay in registers down a tile of rows.
//!
//! ```text
//! for r, c { s[c] += x[r, c] * g[c] }      for R by 8, c by 16 {
//!                                            sum = 0; scale = g[c..]
//!                                            for r in R..R + 8 { sum += x[r, c..] * scale }
//!                                            s[c..] += sum
//!                                          }
//! ```

use gradfuse_ir::Index;
use itertools::izip;

use super::streaming::is_lost_in_row_tiles;
use super::vectorize;
use crate::host::schedule::Vectorization;
use crate::loop_ir::{Context, Nest, Sink, Stmt};
use crate::target::Host;
use crate::target::host::LANES;

/// A load, the operation and a store.
const UPDATE_COST: usize = 3;

/// A tile of longer rows is read from memory more slowly than they are one by one, and must save
/// more instructions to make up for that.
const LONGEST_SHORT_ROW: f64 = 512.0;
const LONG_ROW_COST: usize = 8;

/// Fewer rows share too little.
const LEAST_ROWS: f64 = 4.0;

/// The nest's vectors, if the loop around its innermost is to be tiled.
pub(super) fn of_nest(nest: &Nest, context: &Context, host: &Host) -> Option<Vectorization> {
    let [.., rows, _] = &nest.loops[..] else { return None };
    along(rows, nest, context, host)
}

/// `None` unless tiles of `rows` save enough at each point.
pub(super) fn along(
    rows: &Index,
    nest: &Nest,
    context: &Context,
    host: &Host,
) -> Option<Vectorization> {
    let columns = nest.loops.last()?;
    // Down a tile, even one pair has work enough to hide how long each instruction takes.
    let paired = vectorize::paired_from(2.0 * LANES as f64, nest, context, host);
    let vectors = Vectorization { row_tile: Some(host.rows_at_once), ..paired };
    let suits = |stmt: &Stmt| match &stmt.sink {
        Sink::Store(to) => !is_lost_in_row_tiles(to, columns, vectors, context, host),
        Sink::Reduce { to, .. } => to.flat().depends_on(columns),
        Sink::Scatter { .. } | Sink::Check { .. } => false,
    };
    let saving = |stmt: &Stmt| {
        let varying = izip!(stmt.exprs.varying(columns).0, stmt.exprs.varying(rows).0);
        let shared = varying.filter(|&(along, down)| along && !down).count();
        shared + if stmt.reduces(rows) { UPDATE_COST } else { 0 }
    };
    let is_short = context.hint(&columns.extent) <= LONGEST_SHORT_ROW;
    let least_saving = if is_short { UPDATE_COST } else { LONG_ROW_COST };
    let pays = (vectors.lanes > 1 && vectors.period == 1)
        && !columns.extent.depends_on(rows)
        && context.hint(&rows.extent) >= LEAST_ROWS
        && nest.stmts.iter().all(suits)
        && nest.stmts.iter().any(|stmt| saving(stmt) >= least_saving);
    pays.then_some(vectors)
}
