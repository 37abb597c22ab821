//! Prefetches. A row's first pass over a large tensor waits for memory, and its later passes leave
//! memory idle, so each pass that finds all its data cached asks for the data of a later one.

use std::collections::BTreeSet;

use gradfuse_ir::plan::{ALIGNMENT, BufferId};
use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use crate::fuse::{Fused, Item, Nest, all_nests};
use crate::loops::{Context, joins, points_of, position_in, substituted};
use crate::schedule::frame::Frame;
use crate::schedule::strip::Strip;

/// A smaller buffer is likely to be in cache already.
const LEAST_BUFFER_BYTES: f64 = 1e6;

/// The processor's own prefetcher follows a longer run.
const LONG_RUN_BYTES: f64 = 4096.0;

/// Data that is asked for any earlier may be evicted before its use.
const MOST_BYTES_AHEAD: f64 = 2e6;

/// Elements for a nest to ask for, at each of its points.
#[derive(Clone)]
pub(super) struct Request {
    buffer: BufferId,
    offset: Dim,
    /// The distance between the elements of neighbouring lanes.
    stride: i64,
}

/// The requests of each item of the kernel's body.
pub(super) fn requests(fused: &Fused, context: &Context) -> Vec<Vec<Request>> {
    let nests = fused.body.iter().map(Item::nest).collect_vec();
    let stages = all_nests(&fused.body).into_iter().flat_map(|nest| &nest.stages);
    let mut seen: BTreeSet<_> = stages.filter_map(|it| Some(it.sink.target()?.buffer)).collect();
    let mut first_reads = Vec::new();
    for (position, nest) in nests.iter().enumerate().filter_map(|(at, nest)| Some((at, (*nest)?))) {
        for access in nest.stages.iter().flat_map(|stage| stage.formula.loads()) {
            let read = Request::of(access.buffer, &access.index[0], nest, context);
            first_reads
                .extend(read.filter(|it| seen.insert(it.buffer)).map(|it| (position, nest, it)));
        }
    }

    let mut requests = vec![Vec::new(); nests.len()];

    let mut is_busy = vec![false; nests.len()];
    first_reads.iter().for_each(|(position, ..)| is_busy[*position] = true);
    // The reads that come last in a row have the fewest passes before them to choose from.
    for (position, nest, read) in first_reads.into_iter().rev() {
        let hosts = (0..position).rev().chain((position + 1..nests.len()).rev());
        let early = hosts.filter(|&host| !is_busy[host]).find_map(|host| {
            let moved = read.moved(nest, nests[host]?, context)?;
            Some((host, if host < position { moved } else { moved.ahead(fused.rows.last()?, 1)? }))
        });
        let (host, request) = match early {
            Some((host, request)) => (host, Some(request)),
            None => (position, read.over_gaps(nest, &fused.rows, context)),
        };
        is_busy[host] = true;
        requests[host].extend(request);
    }
    requests
}

impl Request {
    /// `None` unless the nest reads all the cache lines along a run of a large buffer.
    fn of(buffer: BufferId, offset: &Dim, nest: &Nest, context: &Context) -> Option<Self> {
        let size = context.buffer(buffer).dtype.size() as i64;
        let stride = offset.stride_along(nest.loops.last()?)?.as_constant()?;
        let bytes = context.typical(&context.buffer(buffer).elements()) * size as f64;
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
    fn moved(&self, from: &Nest, to: &Nest, context: &Context) -> Option<Self> {
        let extents = |nest: &Nest| nest.loops.iter().map(|it| it.extent.clone()).collect_vec();
        let points = points_of(&from.loops);
        if points != points_of(&to.loops) || self.bytes(&points, context) > MOST_BYTES_AHEAD {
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

    /// The elements of a later run, if runs are short and do not follow each other in memory.
    fn over_gaps(&self, nest: &Nest, rows: &[Index], context: &Context) -> Option<Self> {
        let mut loops = rows.iter().chain(&nest.loops).rev();
        let (run, outer) = (loops.next()?, loops.find(|index| self.offset.depends_on(index))?);
        let bytes = self.bytes(&run.extent, context);
        let has_gaps = self.stride < 0 || !joins(&self.offset, outer, run);
        self.ahead(outer, (LONG_RUN_BYTES / 2.0 / bytes).ceil() as i64)
            .filter(|_| has_gaps && bytes < LONG_RUN_BYTES)
    }

    fn ahead(&self, index: &Index, steps: i64) -> Option<Self> {
        let offset = self.offset.with_index(index, &(Dim::from(index) + steps));
        (offset != self.offset).then_some(Self { offset, ..*self })
    }

    fn bytes(&self, points: &Dim, context: &Context) -> f64 {
        let size = context.buffer(self.buffer).dtype.size() as i64;
        context.typical(points) * (self.stride.abs() * size) as f64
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
