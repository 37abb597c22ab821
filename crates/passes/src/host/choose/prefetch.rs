//! Software prefetching. A row's first pass over a large tensor waits for memory, and its later
//! passes leave memory idle, so the passes with time to spare ask for the data of a later one.
//!
//! ```text
//! for c { s += x[r, c] }               for c { s += x[r, c] }
//! for c { y[r, c] = x[r, c] / s }      for c { prefetch x[r + 1, c]; y[r, c] = x[r, c] / s }
//! ```

use std::collections::BTreeSet;

use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use super::row_tiles;
use crate::host::schedule::Prefetch;
use crate::loop_ir::{
    Access, Context, Footprint, Item, LoopKernel, Nest, joins, longest, points_of, position_in,
    substituted,
};
use crate::target::Host;
use crate::target::host::LINE_BYTES;

/// The prefetches of each item of the kernel's body, which takes `rows_at_once`.
pub(super) fn prefetches(
    kernel: &LoopKernel,
    rows_at_once: &Dim,
    context: &Context,
    host: &Host,
) -> Vec<Vec<Prefetch>> {
    let (model, nests) =
        (Model { context, host }, kernel.body.iter().map(Item::nest).collect_vec());
    let cold = model.cold_reads(kernel);
    let mut chosen: Vec<Vec<Prefetch>> = vec![Vec::new(); nests.len()];
    let mut is_busy = vec![false; nests.len()];
    cold.iter().for_each(|(position, ..)| is_busy[*position] = true);
    let waits = is_busy.clone();
    // The reads that come last in a row have the fewest passes before them to choose from.
    for (position, nest, read) in cold.into_iter().rev() {
        // Short passes leave room in the cache for the whole of the next row.
        let issuers = if model.pass_bytes(&read, nest) < (host.l2_bytes / 2) as f64 {
            // A pass that is the first to read some data has less time to spare than its work shows.
            let cost = |at: usize| nests[at].map_or(0, Nest::cost) >> u8::from(waits[at]);
            let spare = |&at: &usize| cost(at) >> (2 * chosen[at].len()).min(31);
            (0..nests.len()).sorted_by_key(spare).rev().collect_vec()
        } else {
            let nearest = (0..position).rev().chain((position + 1..nests.len()).rev());
            nearest.filter(|&at| !is_busy[at]).collect()
        };
        let early = issuers.into_iter().filter(|_| nests.len() > 1).find_map(|at| {
            let moved = model.moved(&read, nest, nests[at]?)?;
            let next = kernel.rows.last().and_then(|row| ahead(&moved, row, rows_at_once));
            Some((at, if at < position { moved } else { next? }))
        });
        let own = || model.over_gaps(&read, nest, &kernel.rows).or_else(|| model.further(&read));
        let (at, prefetch) = early.map_or_else(|| (position, own()), |(at, it)| (at, Some(it)));
        is_busy[at] = true;
        chosen[at].extend(prefetch);
    }
    chosen
}

/// What the caches and the hardware prefetcher are expected to do.
struct Model<'a> {
    context: &'a Context,
    host: &'a Host,
}

impl Model<'_> {
    /// The reads that will miss the cache, each with its nest and the position of that in the body.
    fn cold_reads<'k>(&self, kernel: &'k LoopKernel) -> Vec<(usize, &'k Nest, Prefetch)> {
        let mut cached: BTreeSet<_> = Footprint::of(&kernel.body).writes;
        let mut cold = Vec::new();
        for (position, item) in kernel.body.iter().enumerate() {
            let Some(nest) = item.nest() else { continue };
            let reads = nest.loads().filter_map(|load| self.stream(load, nest));
            for read in reads.unique_by(|read| read.buffer) {
                if !cached.contains(&read.buffer) {
                    if self.stays_cached(&read, nest) {
                        cached.insert(read.buffer);
                    }
                    cold.push((position, nest, read));
                }
            }
        }
        cold
    }

    /// `None` unless the nest reads all the cache lines along a run of a buffer that is too large
    /// to be in a core's own cache already.
    fn stream(&self, load: &Access, nest: &Nest) -> Option<Prefetch> {
        let (buffer, offset) = (load.buffer, load.flat());
        let stride = offset.stride_along(nest.loops.last()?)?.as_constant()?;
        let mut bound = nest.stmts.iter().flat_map(|stmt| stmt.exprs.bound_indices());
        let read = Prefetch { buffer, offset: offset.clone(), stride };
        let is_regular = (1..=LINE_BYTES / self.element_bytes(&read)).contains(&stride.abs())
            && !bound.any(|index| offset.depends_on(index));
        (is_regular && self.buffer_bytes(&read) >= (2 * self.host.l2_bytes) as f64).then_some(read)
    }

    /// The same elements at the points of another nest.
    fn moved(&self, read: &Prefetch, from: &Nest, to: &Nest) -> Option<Prefetch> {
        let extents = |nest: &Nest| nest.loops.iter().map(|it| it.extent.clone()).collect_vec();
        let is_in_time = || self.stays_cached(read, from) && self.stays_cached(read, to);
        if points_of(&from.loops) != points_of(&to.loops) || !is_in_time() {
            return None;
        }
        let values = if extents(from) == extents(to) {
            to.loops.iter().map(Dim::from).collect_vec()
        } else if from.loops.iter().tuple_windows().all(|(a, b)| joins(&read.offset, a, b)) {
            let flat = position_in(&to.loops);
            std::iter::repeat_n(0.into(), from.loops.len() - 1).chain([flat]).collect_vec()
        } else {
            return None;
        };
        let names = from.loops.iter().cloned().zip(values).collect_vec();
        Some(Prefetch { offset: substituted(&read.offset, &names), ..*read })
    }

    /// The elements of a later run, if runs are too short for the hardware prefetcher, and either
    /// go in register tiles or have gaps.
    fn over_gaps(&self, read: &Prefetch, nest: &Nest, rows: &[Index]) -> Option<Prefetch> {
        let mut loops = rows.iter().chain(&nest.loops).rev();
        let (run, outer) = (loops.next()?, loops.find(|index| read.offset.depends_on(index))?);
        let (bytes, page) = (self.bytes(read, &run.extent), self.host.page_bytes as f64);
        let runs = (page / 2.0 / bytes).ceil() as i64;
        if self.has_row_tiles(nest) && bytes <= page {
            return ahead(read, outer, &runs.max(self.host.rows_at_once).into());
        }
        let has_gaps = read.stride < 0 || !joins(&read.offset, outer, run);
        ahead(read, outer, &runs.into()).filter(|_| has_gaps && bytes < page)
    }

    /// The elements half a page further along the run, in a buffer that no cache holds.
    fn further(&self, read: &Prefetch) -> Option<Prefetch> {
        let distance = self.host.page_bytes / 2 / self.element_bytes(read) * read.stride.signum();
        let is_uncached = self.buffer_bytes(read) >= self.host.l3_bytes as f64;
        is_uncached.then(|| Prefetch { offset: &read.offset + distance, ..*read })
    }

    /// Whether what a pass reads, or asks for, is still there for the next one.
    fn stays_cached(&self, read: &Prefetch, nest: &Nest) -> bool {
        self.pass_bytes(read, nest) < (self.host.l3_bytes / 4) as f64
    }

    /// A pass of open length in register tiles counts as endless. If it does turn out long, the
    /// hardware prefetcher cannot follow it.
    fn pass_bytes(&self, read: &Prefetch, nest: &Nest) -> f64 {
        let is_open = nest.loops.iter().any(|index| longest(index).as_constant().is_none());
        match is_open && self.has_row_tiles(nest) {
            true => f64::INFINITY,
            false => self.bytes(read, &points_of(&nest.loops)),
        }
    }

    fn has_row_tiles(&self, nest: &Nest) -> bool {
        row_tiles::of_nest(nest, self.context, self.host).is_some()
    }

    fn bytes(&self, read: &Prefetch, points: &Dim) -> f64 {
        self.context.hint(points) * (read.stride.abs() * self.element_bytes(read)) as f64
    }

    fn buffer_bytes(&self, read: &Prefetch) -> f64 {
        let elements = self.context.hint(&self.context.buffer(read.buffer).elements());
        elements * self.element_bytes(read) as f64
    }

    fn element_bytes(&self, read: &Prefetch) -> i64 {
        self.context.buffer(read.buffer).dtype.size() as i64
    }
}

fn ahead(read: &Prefetch, index: &Index, steps: &Dim) -> Option<Prefetch> {
    let offset = read.offset.with_index(index, &(Dim::from(index) + steps));
    (offset != read.offset).then_some(Prefetch { offset, ..*read })
}
