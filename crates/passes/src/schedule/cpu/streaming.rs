//! Stores that go past the caches. An ordinary store first reads its cache line from memory, which
//! for a large output is a third of all the traffic.

use std::collections::BTreeSet;

use gradfuse_ir::kernel::Register;
use gradfuse_ir::plan::{ALIGNMENT, BufferId};
use gradfuse_ir::{BinaryOp, Comparison, Dim, Index};
use num_integer::{ExtendedGcd, Integer};

use super::UNCACHED_BYTES;
use super::width::Width;
use crate::fuse::{Fused, Nest, all_nests};
use crate::loops::{Access, Buffer, Context, Role, Sink};
use crate::schedule::frame::Frame;

/// A shorter run has too few whole cache lines, unless it has nothing else.
const LEAST_RUN_BYTES: i64 = 512;

/// The buffers that a kernel writes once and never reads.
#[derive(Default)]
pub(super) struct Streamed(BTreeSet<BufferId>);

/// How one run of a nest's innermost loop streams.
pub(super) struct Stream<'n> {
    pub targets: Vec<&'n Access>,
    pub is_on: Register,
    /// The points before the first aligned vector that begins a period.
    pub head: Register,
}

impl Stream<'_> {
    /// The last, partial line takes an ordinary store, whose wait would hold up all later ones.
    pub fn prefetch_end(&self, frame: &mut Frame, index: &Index, tail: Register) {
        let zero = frame.code.index(0);
        let is_partial = frame.code.compare(Comparison::Gt, tail, zero);
        frame.code.open_if(is_partial);
        for to in &self.targets {
            let last = frame.dim(&to.index[0].with_index(index, &(&index.extent - 1)));
            frame.prefetch(to.buffer, last);
        }
        frame.code.close();
    }
}

impl Streamed {
    pub fn of(fused: &Fused, context: &Context) -> Self {
        let nests = all_nests(&fused.body);
        let stages = || nests.iter().flat_map(|nest| &nest.stages);
        let stored = stages().filter_map(|stage| stage.sink.target()).map(|to| to.buffer);
        let mut buffers: BTreeSet<_> = stored.filter(|&id| is_whole(context.buffer(id))).collect();
        for nest in &nests {
            let is_forwarded = |read: &&Access| {
                nest.stages
                    .iter()
                    .any(|stage| matches!(&stage.sink, Sink::Store(to) if to == *read))
            };
            for stage in &nest.stages {
                let updated = stage.sink.target().filter(|_| stage.sink.combiner().is_some());
                for access in
                    stage.formula.loads().filter(|read| !is_forwarded(read)).chain(updated)
                {
                    buffers.remove(&access.buffer);
                }
            }
        }
        Self(buffers)
    }

    /// Call inside all loops but the innermost, at the first of the `rows` of a band if it has any.
    pub fn plan<'n>(
        &self,
        frame: &mut Frame,
        nest: &'n Nest,
        width: Width,
        rows: Option<&Index>,
    ) -> Option<Stream<'n>> {
        let (index, context) = (nest.loops.last()?, frame.context);
        let mut targets = nest
            .stages
            .iter()
            .filter_map(|stage| stage.sink.target())
            .filter(|to| self.0.contains(&to.buffer));
        let first = targets.next()?;
        let buffer = context.buffer(first.buffer);
        let size = buffer.dtype.size() as i64;
        let line = ALIGNMENT as i64 / size;
        let has_wide_vectors = fills_lines(width, line);
        let start = first.index[0].with_index(index, &0.into());
        let ragged = start.modulo(line) + index.extent.modulo(line);
        // The rows of a band can have no heads of their own, so they count as starting a line.
        let (fit, start) = match rows {
            None => ((-ragged).greatest(&index.extent * size - LEAST_RUN_BYTES), start),
            Some(rows) => (-ragged - start.stride_along(rows)?.modulo(line), 0.into()),
        };
        let spare = (buffer.elements() * size - UNCACHED_BYTES).least(fit);
        if !has_wide_vectors || spare.range().1 < 0 {
            return None;
        }

        // `start + period * n` must be a multiple of `unit`.
        let unit = line.min(width.lanes.into());
        let ExtendedGcd { gcd, x: inverse, .. } = width.period.extended_gcd(&unit);
        let head = (start.floor_div(gcd) * (-inverse).rem_euclid(unit / gcd)).modulo(unit / gcd)
            * width.period;
        let spare = spare.least(-start.modulo(gcd));
        let [zero, spare, head] = [0.into(), spare, head].map(|dim: Dim| frame.dim(&dim));
        let length = frame.dim(&index.extent);
        let code = &mut frame.code;
        // A head that ends the run would leave the next strip out of phase, but there is none.
        let head = if head == zero { zero } else { code.binary(BinaryOp::Min, head, length) };
        let is_on = code.compare(Comparison::Ge, spare, zero);
        let head = code.select(is_on, head, zero);
        let alike = targets.filter(|to| {
            to.index == first.index && context.buffer(to.buffer).dtype.size() as i64 == size
        });
        Some(Stream { targets: alike.chain([first]).collect(), is_on, head })
    }
}

/// Whether a store along `columns` is likely to be streamed row by row, but not in bands.
pub(super) fn is_lost_by_columns(
    to: &Access,
    columns: &Index,
    width: Width,
    context: &Context,
) -> bool {
    let buffer = context.buffer(to.buffer);
    let size = buffer.dtype.size() as i64;
    let line = ALIGNMENT as i64 / size;
    let has_bytes = |points: &Dim, least: i64| context.hint(&(points * size)) >= least as f64;
    let needs_heads =
        !columns.extent.modulo(line).is(0) && has_bytes(&columns.extent, LEAST_RUN_BYTES);
    is_whole(buffer)
        && has_bytes(&buffer.elements(), UNCACHED_BYTES)
        && (needs_heads || !fills_lines(width, line))
}

fn is_whole(buffer: &Buffer) -> bool {
    matches!(buffer.role, Role::Output(_) | Role::Temporary)
}

/// Half a line will do if its other half follows at once.
fn fills_lines(width: Width, line: i64) -> bool {
    let strips = if width.has_bands { 1 } else { 2 };
    strips * i64::from(width.lanes) % line == 0
}
