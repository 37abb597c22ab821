//! Vectorization of a nest's innermost loop. The last, partial vector is masked.
//!
//! ```text
//! for i < n { y[i] = x[i] + 1 }      for i in 0..n by 16 { y[i..i + 16] = x[i..i + 16] + 1 }
//! ```

use gradfuse_ir::{Dim, Index};
use num_integer::gcd;

use crate::host::schedule::Vectorization;
use crate::loop_ir::{Context, Nest, Sink, Stmt, common_multiple, period_of};
use crate::target::Host;
use crate::target::host::LANES;

/// A shorter loop would lose to its wider remainder what pairs of vectors gain.
const LEAST_PAIRED_POINTS: f64 = 256.0;

/// A longer expression has enough independent work of its own, and would spill.
const MOST_PAIRED_COST: u32 = 80;

/// The most vectors that are worked on side by side.
const INTERLEAVED: i128 = 4;

/// A shorter expression overlaps with that of the next row by itself.
const LEAST_JAMMED_COST: u32 = 16;

/// The registers for each value of a longer one. Spills cost it less than waiting does.
const JAMMED_REGISTERS: i64 = 12;

/// The longest period of divisions that a loop is unrolled to hold whole.
const MAX_PERIOD: i64 = 16;

pub(super) fn plain(nest: &Nest) -> Vectorization {
    let has_vectors = |index: &&Index| nest.stmts.iter().all(|stmt| takes_vectors(stmt, index));
    let Some(index) = nest.loops.last().filter(has_vectors) else {
        return Vectorization::SCALAR;
    };
    let mut exprs = nest.stmts.iter().flat_map(|stmt| stmt.exprs.all());
    let lanes = if exprs.all(|(_, dtype)| dtype.size() <= 2) { 2 * LANES } else { LANES };

    let periods = nest.stmts.iter().flat_map(read_dims).filter_map(|dim| {
        let moving = dim.partition(|term| Dim::from(term.clone()).depends_on(index)).0;
        period_of(&moving, index)
    });
    let fits = |period: &i64| *period <= MAX_PERIOD;
    let period = periods.fold(1, |all, own| common_multiple(all, own).filter(fits).unwrap_or(all));

    let longest = index.extent.range().1.clamp(1, lanes.into()) as u64;
    match longest.next_power_of_two() as i64 {
        1 => Vectorization::SCALAR,
        lanes => {
            let unroll = (period / gcd(period, lanes)) as u32;
            Vectorization { lanes: lanes as u32, period, unroll, ..Vectorization::SCALAR }
        }
    }
}

/// For a short loop of stores. The instructions for several registers then alternate, which hides
/// how long each takes.
pub(super) fn interleaved(nest: &Nest) -> Vectorization {
    let (plain, longest) = (plain(nest), nest.loops.last().map_or(1, |it| it.extent.range().1));
    match (longest / i128::from(LANES)).min(INTERLEAVED) as u32 {
        vectors @ 2.. if plain.period == 1 && plain.lanes > 1 => {
            Vectorization { lanes: vectors * LANES as u32, ..plain }
        }
        _ => plain,
    }
}

/// The same for a tile of so many `rows`. If they are too short to hide a long expression's latency,
/// it takes several at once.
pub(super) fn in_tile(nest: &Nest, rows: i64, host: &Host) -> Vectorization {
    let vectors = interleaved(nest);
    let is_plain = |stmt: &Stmt| stmt.is_affine() && matches!(stmt.sink, Sink::Store(_));
    let cost: u32 = nest.stmts.iter().map(|stmt| stmt.exprs.cost()).sum();
    if vectors.lanes == 1 || cost < LEAST_JAMMED_COST || !nest.stmts.iter().all(is_plain) {
        return vectors;
    }
    let registers = (i64::from(vectors.lanes) * 4 / host.register_bytes).max(1);
    let most = JAMMED_REGISTERS / registers;
    let rows_side_by_side = (1..=most).rfind(|count| rows % count == 0).unwrap_or(1);
    Vectorization { rows_side_by_side, ..vectors }
}

/// Two vectors for each value of a long loop, where there are registers to spare.
pub(super) fn paired(nest: &Nest, context: &Context, host: &Host) -> Vectorization {
    paired_from(LEAST_PAIRED_POINTS, nest, context, host)
}

pub(super) fn paired_from(
    least_points: f64,
    nest: &Nest,
    context: &Context,
    host: &Host,
) -> Vectorization {
    let plain = plain(nest);
    let pays = host.has_spare_registers
        && (plain.period, i64::from(plain.lanes)) == (1, LANES)
        && nest.loops.last().is_some_and(|index| context.hint(&index.extent) >= least_points)
        && nest.cost() <= MOST_PAIRED_COST;
    Vectorization { lanes: if pays { 2 * plain.lanes } else { plain.lanes }, ..plain }
}

fn read_dims(stmt: &Stmt) -> impl Iterator<Item = &Dim> {
    stmt.exprs.positions().chain(stmt.exprs.loads().map(|access| access.flat()))
}

/// Whether the lanes of `index` go to consecutive elements, or all to the same one of a reduction.
fn takes_vectors(stmt: &Stmt, index: &Index) -> bool {
    let Some(to) = stmt.sink.target() else { return false };
    let stride = to.flat().stride_along(index).and_then(|stride| stride.as_constant());
    match stmt.sink {
        Sink::Reduce { .. } => matches!(stride, Some(0 | 1)),
        Sink::Scatter { .. } => stride == Some(1) && !chooses_along(stmt, to.flat(), index),
        Sink::Store(_) | Sink::Check { .. } => stride == Some(1),
    }
}

/// Whether `offset` holds an index whose value, taken from the data, changes with `index`.
pub(super) fn chooses_along(stmt: &Stmt, offset: &Dim, index: &Index) -> bool {
    stmt.exprs.varying(index).1.into_iter().any(|chosen| offset.depends_on(chosen))
}
