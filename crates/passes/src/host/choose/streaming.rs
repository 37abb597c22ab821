//! Streaming (non-temporal) stores, for a buffer that no cache holds. An ordinary store first reads
//! its cache line from memory, which for a large output is a third of all the traffic.
//!
//! ```text
//! for i < n { y[i] = .. }      for i < h { y[i] = .. }         // until y[h] is aligned
//!                              for i in h..n by 16 { y[i.., streaming] = .. }
//! ```

use std::collections::BTreeSet;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use num_integer::{ExtendedGcd, Integer};

use crate::host::schedule::{Streaming, Vectorization};
use crate::loop_ir::{Access, Buffer, Context, Footprint, LoopKernel, Nest, Role, Sink, nests_of};
use crate::target::Host;
use crate::target::host::LINE_BYTES;

/// A shorter run has too few whole cache lines, unless it has nothing else.
const LEAST_RUN_BYTES: i64 = 8 * LINE_BYTES;

/// The whole tensors that a kernel writes once and never reads from memory.
pub(super) fn write_only_buffers(kernel: &LoopKernel, context: &Context) -> BTreeSet<BufferId> {
    let mut buffers = Footprint::of(&kernel.body).writes;
    buffers.retain(|&id| is_whole(context.buffer(id)));
    for nest in nests_of(&kernel.body) {
        let is_forwarded = |read: &&Access| {
            nest.stmts.iter().any(|stmt| matches!(&stmt.sink, Sink::Store(to) if to == *read))
        };
        let updated = nest.stmts.iter().filter_map(|it| it.sink.combiner().and(it.sink.target()));
        for access in nest.loads().filter(|read| !is_forwarded(read)).chain(updated) {
            buffers.remove(&access.buffer);
        }
    }
    buffers
}

pub(super) fn of_nest(
    nest: &Nest,
    vectors: Vectorization,
    write_only: &BTreeSet<BufferId>,
    context: &Context,
    host: &Host,
) -> Option<Streaming> {
    let (index, outer) = nest.loops.split_last()?;
    let mut targets = nest.targets().filter(|to| write_only.contains(&to.buffer));
    let first = targets.next()?;
    let buffer = context.buffer(first.buffer);
    let size = buffer.dtype.size() as i64;
    let line = LINE_BYTES / size;
    let start = first.flat().with_index(index, &0.into());
    if index.extent.as_constant().is_some_and(|it| it % line != 0 && it * size < LEAST_RUN_BYTES) {
        return None;
    }
    let ragged = start.modulo(line) + index.extent.modulo(line);
    // The rows of a register tile cannot be peeled apart, so they must each start a line.
    let (fit, start) = match vectors.row_tile.and(outer.last()) {
        None => ((-ragged).greatest(&index.extent * size - LEAST_RUN_BYTES), start),
        Some(rows) => (-ragged - start.stride_along(rows)?.modulo(line), 0.into()),
    };
    let condition = (buffer.elements() * size - host.l3_bytes).least(fit);
    if !fills_lines(vectors, line) || condition.range().1 < 0 {
        return None;
    }

    // `start + period * n` must be a multiple of `unit`.
    let unit = line.min(vectors.lanes.into());
    let ExtendedGcd { gcd, x: inverse, .. } = vectors.period.extended_gcd(&unit);
    let periods = (start.floor_div(gcd) * (-inverse).rem_euclid(unit / gcd)).modulo(unit / gcd);
    let alike = targets.filter(|to| {
        to.index == first.index && context.buffer(to.buffer).dtype.size() as i64 == size
    });
    Some(Streaming {
        targets: alike.chain([first]).cloned().collect(),
        condition: condition.least(-start.modulo(gcd)),
        peeled: periods * vectors.period,
    })
}

/// Whether a store along `columns` is likely to be streamed row by row, but not in register tiles.
pub(super) fn is_lost_in_row_tiles(
    to: &Access,
    columns: &Index,
    vectors: Vectorization,
    context: &Context,
    host: &Host,
) -> bool {
    let buffer = context.buffer(to.buffer);
    let size = buffer.dtype.size() as i64;
    let line = LINE_BYTES / size;
    let has_bytes = |points: &Dim, least: i64| context.hint(&(points * size)) >= least as f64;
    let needs_peeling =
        !columns.extent.modulo(line).is(0) && has_bytes(&columns.extent, LEAST_RUN_BYTES);
    is_whole(buffer)
        && has_bytes(&buffer.elements(), host.l3_bytes)
        && (needs_peeling || !fills_lines(vectors, line))
}

fn is_whole(buffer: &Buffer) -> bool {
    matches!(buffer.role, Role::Output(_) | Role::Temporary)
}

/// Half a line will do if its other half follows at once.
fn fills_lines(vectors: Vectorization, line: i64) -> bool {
    let consecutive = if vectors.row_tile.is_some() { 1 } else { 2 };
    consecutive * i64::from(vectors.lanes) % line == 0
}
