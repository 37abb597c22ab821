//! Prefetches. A row's first pass over a large tensor waits for memory, and its later passes leave
//! memory idle, so the passes with time to spare ask for the data of a later one.

use std::collections::BTreeSet;

use gradfuse_ir::plan::{ALIGNMENT, BufferId};
use gradfuse_ir::{CpuLevel, Dim, Index};
use itertools::Itertools;

use super::{ROWS_AT_ONCE, UNCACHED_BYTES, columns};
use crate::fuse::{Fused, Item, Nest, all_nests};
use crate::loops::{Context, joins, longest, points_of, position_in, substituted};
use crate::schedule::frame::Frame;
use crate::schedule::strip::Strip;

/// A smaller buffer is likely to be in cache already.
const LEAST_BUFFER_BYTES: f64 = 1e6;

/// The processor's own prefetcher follows a longer run.
const LONG_RUN_BYTES: f64 = 4096.0;

/// Data that is asked for any earlier may be evicted before its use. A longer pass also finds
/// little of what the one before it has read.
const MOST_BYTES_AHEAD: f64 = 2e6;

/// Passes of this size leave room in the cache for the whole of the next row.
const SHORT_PASS_BYTES: f64 = 256e3;

/// How far ahead a pass asks for its own data, if no other pass can. The processor's own prefetcher
/// stops at the end of each page.
const OWN_BYTES_AHEAD: i64 = 2048;

/// Elements for a nest to ask for, at each of its points.
#[derive(Clone)]
pub(super) struct Request {
    buffer: BufferId,
    offset: Dim,
    /// The distance between the elements of neighbouring lanes.
    stride: i64,
}

/// The requests of each item of the kernel's body, which takes `stride` rows at a time.
pub(super) fn requests(
    fused: &Fused,
    stride: &Dim,
    context: &Context,
    level: CpuLevel,
) -> Vec<Vec<Request>> {
    let nests = fused.body.iter().map(Item::nest).collect_vec();
    let cold = cold_reads(fused, context, level);
    let mut requests: Vec<Vec<Request>> = vec![Vec::new(); nests.len()];
    let mut is_busy = vec![false; nests.len()];
    cold.iter().for_each(|(position, ..)| is_busy[*position] = true);
    let waits = is_busy.clone();
    // The reads that come last in a row have the fewest passes before them to choose from.
    for (position, nest, read) in cold.into_iter().rev() {
        let hosts = if read.pass_bytes(nest, context, level) <= SHORT_PASS_BYTES {
            // A pass that is the first to read some data has less time to spare than its work shows.
            let cost = |host: usize| nests[host].map_or(0, Nest::cost) >> u8::from(waits[host]);
            let spare = |&host: &usize| cost(host) >> (2 * requests[host].len()).min(31);
            (0..nests.len()).sorted_by_key(spare).rev().collect_vec()
        } else {
            let nearest = (0..position).rev().chain((position + 1..nests.len()).rev());
            nearest.filter(|&host| !is_busy[host]).collect()
        };
        let early = hosts.into_iter().filter(|_| nests.len() > 1).find_map(|host| {
            let moved = read.moved(nest, nests[host]?, context, level)?;
            let next = fused.rows.last().and_then(|row| moved.ahead(row, stride));
            Some((host, if host < position { moved } else { next? }))
        });
        let own =
            || read.over_gaps(nest, &fused.rows, context, level).or_else(|| read.further(context));
        let (host, request) = early.map_or_else(|| (position, own()), |(at, it)| (at, Some(it)));
        is_busy[host] = true;
        requests[host].extend(request);
    }
    requests
}

/// The reads that will miss the cache, each with its nest and the position of that in the body.
fn cold_reads<'f>(
    fused: &'f Fused,
    context: &Context,
    level: CpuLevel,
) -> Vec<(usize, &'f Nest, Request)> {
    let stages = all_nests(&fused.body).into_iter().flat_map(|nest| &nest.stages);
    let mut cached: BTreeSet<_> = stages.filter_map(|it| Some(it.sink.target()?.buffer)).collect();
    let mut cold = Vec::new();
    for (position, item) in fused.body.iter().enumerate() {
        let Some(nest) = item.nest() else { continue };
        let loads = nest.stages.iter().flat_map(|stage| stage.formula.loads());
        let reads = loads.filter_map(|it| Request::of(it.buffer, &it.index[0], nest, context));
        for read in reads.unique_by(|read| read.buffer) {
            if !cached.contains(&read.buffer) {
                if read.pass_bytes(nest, context, level) <= MOST_BYTES_AHEAD {
                    cached.insert(read.buffer);
                }
                cold.push((position, nest, read));
            }
        }
    }
    cold
}

impl Request {
    /// `None` unless the nest reads all the cache lines along a run of a large buffer.
    fn of(buffer: BufferId, offset: &Dim, nest: &Nest, context: &Context) -> Option<Self> {
        let size = context.buffer(buffer).dtype.size() as i64;
        let stride = offset.stride_along(nest.loops.last()?)?.as_constant()?;
        let bytes = context.hint(&context.buffer(buffer).elements()) * size as f64;
        let mut bound = nest.stages.iter().flat_map(|stage| stage.formula.bound_indices());
        let is_regular = (1..=ALIGNMENT as i64 / size).contains(&stride.abs())
            && !bound.any(|index| offset.depends_on(index));
        (is_regular && bytes >= LEAST_BUFFER_BYTES).then(|| Self {
            buffer,
            offset: offset.clone(),
            stride,
        })
    }

    /// The same elements at the points of another nest.
    fn moved(&self, from: &Nest, to: &Nest, context: &Context, level: CpuLevel) -> Option<Self> {
        let extents = |nest: &Nest| nest.loops.iter().map(|it| it.extent.clone()).collect_vec();
        let is_short = |nest| self.pass_bytes(nest, context, level) <= MOST_BYTES_AHEAD;
        if points_of(&from.loops) != points_of(&to.loops) || !(is_short(from) && is_short(to)) {
            return None;
        }
        let values = if extents(from) == extents(to) {
            to.loops.iter().map(Dim::from).collect_vec()
        } else if from.loops.iter().tuple_windows().all(|(a, b)| joins(&self.offset, a, b)) {
            let flat = position_in(&to.loops);
            std::iter::repeat_n(0.into(), from.loops.len() - 1).chain([flat]).collect_vec()
        } else {
            return None;
        };
        let names = from.loops.iter().cloned().zip(values).collect_vec();
        Some(Self { offset: substituted(&self.offset, &names), ..*self })
    }

    /// The elements of a later run, if runs are short and either go in bands or have gaps.
    fn over_gaps(
        &self,
        nest: &Nest,
        rows: &[Index],
        context: &Context,
        level: CpuLevel,
    ) -> Option<Self> {
        let mut loops = rows.iter().chain(&nest.loops).rev();
        let (run, outer) = (loops.next()?, loops.find(|index| self.offset.depends_on(index))?);
        let bytes = self.bytes(&run.extent, context);
        let runs = (LONG_RUN_BYTES / 2.0 / bytes).ceil() as i64;
        if columns::width_of(nest, context, level).is_some() && bytes <= LONG_RUN_BYTES {
            return self.ahead(outer, &runs.max(ROWS_AT_ONCE).into());
        }
        let has_gaps = self.stride < 0 || !joins(&self.offset, outer, run);
        self.ahead(outer, &runs.into()).filter(|_| has_gaps && bytes < LONG_RUN_BYTES)
    }

    /// The elements further along the run, in a buffer that no cache holds.
    fn further(&self, context: &Context) -> Option<Self> {
        let buffer = context.buffer(self.buffer);
        let size = buffer.dtype.size() as i64;
        let offset = &self.offset + OWN_BYTES_AHEAD / size * self.stride.signum();
        let bytes = context.hint(&buffer.elements()) * size as f64;
        (bytes >= UNCACHED_BYTES as f64).then_some(Self { offset, ..*self })
    }

    fn ahead(&self, index: &Index, steps: &Dim) -> Option<Self> {
        let offset = self.offset.with_index(index, &(Dim::from(index) + steps));
        (offset != self.offset).then_some(Self { offset, ..*self })
    }

    /// A pass of open length down columns counts as endless. If it does turn out long, the
    /// processor's own prefetcher cannot follow it.
    fn pass_bytes(&self, nest: &Nest, context: &Context, level: CpuLevel) -> f64 {
        let is_open = nest.loops.iter().any(|index| longest(index).as_constant().is_none());
        match is_open && columns::width_of(nest, context, level).is_some() {
            true => f64::INFINITY,
            false => self.bytes(&points_of(&nest.loops), context),
        }
    }

    fn bytes(&self, points: &Dim, context: &Context) -> f64 {
        let size = context.buffer(self.buffer).dtype.size() as i64;
        context.hint(points) * (self.stride.abs() * size) as f64
    }

    pub fn emit(&self, frame: &mut Frame, strip: Strip) {
        let line = (ALIGNMENT / frame.context.buffer(self.buffer).dtype.size()) as i64;
        let first = strip.first(frame, &self.offset);
        for distance in (0..self.stride.abs() * i64::from(strip.lanes)).step_by(line as usize) {
            let distance = frame.code.index(distance * self.stride.signum());
            let offset = frame.code.add(first, distance);
            frame.prefetch(self.buffer, offset);
        }
    }
}
