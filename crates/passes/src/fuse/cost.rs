//! Fusion's cost model: the time that a kernel takes, counted in bytes of memory traffic.

use std::collections::BTreeSet;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Atom, Dim, SizeHints};
use indexmap::IndexMap;

use super::accumulate::MAX_TERMS;
use super::rows::SharedAxes;
use super::summary::{Summary, effort};
use crate::loop_ir::{Context, Item, Partition, Tasks};
use crate::target::FusionModel;

/// The most expressions in one kernel, unless a single item has more.
const MAX_KERNEL_SIZE: usize = 2000;

/// Each element of a task's partial result stands for at least this many points.
pub(super) const POINTS_PER_PARTIAL: i64 = 16;

/// A kernel is brief if it takes less time than so many launches.
const BRIEF_LAUNCHES: f64 = 16.0;

impl FusionModel {
    /// Whether a launch is a part of this cost that is worth saving. Running a longer kernel early
    /// would only make its results take more memory, and leave the cache before their use.
    pub(super) fn is_brief(&self, cost: f64) -> bool {
        cost < BRIEF_LAUNCHES * self.launch_bytes
    }

    /// Whether to give a result one partial result for each of the `parts` that rows add to it.
    /// One for each task is wasteful where a task adds to few of its elements.
    pub(super) fn prefers_row_partials(&self, elements: f64, parts: f64, points: f64) -> bool {
        self.has_row_partials
            && parts <= self.max_tasks as f64
            && 2.0 * POINTS_PER_PARTIAL as f64 * elements * parts <= points
    }

    /// Whether it is quicker for each of the `tasks` of `reader` to run `items` than to launch them.
    /// If an open dim turns out to be huge, that must still take no longer than the reader does.
    pub(super) fn repeats_cheaply(
        &self,
        items: &[Item],
        reader: &[Item],
        tasks: &Tasks,
        context: &Context,
    ) -> bool {
        // One task of each group repeats nothing.
        let groups: Dim = tasks.groups().map_or(0.into(), |it| it.shape.iter().product());
        let tasks = &tasks.index.extent;
        let work = |items: &[Item], value: &dyn Fn(&Dim) -> f64| {
            items.iter().map(|item| effort(item, &value).0).sum::<f64>() * self.bytes_per_repeat
        };
        let mut open = BTreeSet::new();
        for index in items.iter().flat_map(Item::loops) {
            index.extent.for_each_atom(|atom| {
                open.extend(matches!(atom, Atom::Symbol(_)).then(|| atom.clone()))
            });
        }
        let is_safe = |huge: &Atom| {
            let value = |length: &Dim| SizeHints::lopsided(length, huge);
            let repeats = value(tasks) - if groups.is(0) { 0.0 } else { value(&groups) };
            work(items, &value) * repeats <= work(reader, &value).max(self.launch_bytes)
        };
        let likely = work(items, &|length| context.hint(length));
        likely * context.hint(tasks).max(self.workers) < self.launch_bytes
            && open.iter().all(is_safe)
    }

    /// The best rows for one kernel that runs all of `items`; `None` if they should
    /// not share one. `escapes` tells whether another kernel reads a buffer.
    pub(super) fn best_partition(
        &self,
        items: &[&Summary],
        may_cross: bool,
        escapes: impl Fn(BufferId) -> bool,
    ) -> Option<Partition> {
        let is_too_long = items.iter().map(|item| item.size).sum::<usize>() > MAX_KERNEL_SIZE;
        let has_matmul = items.iter().any(|item| item.is_matmul);
        if items.len() > 1 && (is_too_long || has_matmul || self.serializes(items)) {
            return None;
        }
        let (shared, traffic) = (SharedAxes::find(items), Traffic::of(items, escapes));
        let choices = [false, may_cross].map(|may_cross| {
            let mut rows = shared.partition(may_cross, self.tile);
            rows.tile = self.tile_for(items, &rows);
            rows.sums_long_rows = self.long_rows.is_some_and(|it| it.are_summed(items, &rows));
            Partition { cost: self.cost(items, &rows, &traffic), ..rows }
        });
        choices.into_iter().min_by(|a, b| a.cost.total_cmp(&b.cost))
    }

    /// Whether a scan would hold back an item that could run all its time steps at once.
    fn serializes(&self, items: &[&Summary]) -> bool {
        let carried = |scan: &&Summary| {
            scan.scan_width.map(|width| if self.scans_on_one_thread { scan.points } else { width })
        };
        let most = items.iter().filter_map(carried).reduce(f64::max);
        let most = most.map(|points| (2.0 * points).max(self.grain as f64));
        items
            .iter()
            .any(|item| item.scan_width.is_none() && most.is_some_and(|it| item.points > it))
    }

    fn tile_for(&self, items: &[&Summary], rows: &Partition) -> i64 {
        let points = items.iter().map(|item| item.points).fold(0.0, f64::max);
        let is_too_coarse = |tile| {
            let count = row_count(items[0], rows, tile);
            count < self.workers && points / count >= 2.0 * self.tile as f64
        };
        let mut tile = self.tile;
        while tile > self.least_tile && is_too_coarse(tile) {
            tile /= 2;
        }
        tile
    }

    fn cost(&self, items: &[&Summary], rows: &Partition, traffic: &Traffic) -> f64 {
        let row_count = row_count(items[0], rows, rows.tile);
        let written = rows.crossing.iter().flat_map(|&item| items[item].written());
        let partials: f64 = written.map(|touch| touch.elements).sum();
        let points = items.iter().map(|item| item.points).fold(0.0, f64::max);
        let least_points = (partials * POINTS_PER_PARTIAL as f64).max(self.grain as f64);
        let mut tasks = (points / least_points).min(row_count).clamp(1.0, self.max_tasks as f64);
        if partials > 0.0 {
            tasks = tasks.max(row_count / MAX_TERMS as f64);
        }
        if let Some(long) = self.long_rows.filter(|_| rows.sums_long_rows) {
            let worth = long.worth(&(points as i64).into(), &(partials as i64).into());
            tasks = tasks.max(worth.range().1 as f64);
        }

        let row_bytes = traffic.distinct / row_count;
        let missed = row_bytes / (row_bytes + self.cache_bytes);
        let instructions: f64 = items.iter().map(|item| item.instructions).sum();
        let memory = traffic.compulsory + missed * (traffic.total - traffic.compulsory);
        let arithmetic = instructions * self.bytes_per_instruction;
        let work = memory + arithmetic;
        let combining =
            if rows.crossing.is_empty() { 0.0 } else { self.launch_bytes + 8.0 * partials * tasks };
        // Few tasks save a pass through memory, which is little gain where arithmetic takes longer.
        let is_brief = work / tasks < self.brief_task_bytes && arithmetic <= memory;
        // Long rows are dealt a few to each task until the machine is full.
        let is_brief = is_brief || rows.sums_long_rows;
        let busy = if is_brief { (points / self.grain as f64).min(row_count) } else { tasks };
        self.launch_bytes + combining + work * (self.workers / busy.max(tasks)).max(1.0)
    }
}

fn row_count(first: &Summary, rows: &Partition, tile: i64) -> f64 {
    let loops = &first.loops;
    let run: f64 = loops[loops.len() - rows.tiled_loops..].iter().map(|own| own.length).product();
    let whole_rows: f64 = rows.axes.iter().map(|axis| loops[axis[0]].length).product();
    whole_rows * (run / tile as f64).ceil()
}

/// The bytes that some items touch.
struct Traffic {
    /// Each buffer once.
    distinct: f64,
    /// Each buffer once, but for those that no other kernel sees.
    compulsory: f64,
    /// Each buffer once for each item.
    total: f64,
}

impl Traffic {
    fn of(items: &[&Summary], escapes: impl Fn(BufferId) -> bool) -> Self {
        let touches = items.iter().flat_map(|item| &item.touches);
        let mut buffers: IndexMap<BufferId, (f64, bool)> = IndexMap::new();
        for touch in touches.clone() {
            let (bytes, is_private) = buffers.entry(touch.buffer).or_default();
            *bytes = bytes.max(touch.bytes);
            *is_private |= touch.writes && !touch.is_output && !escapes(touch.buffer);
        }
        Self {
            distinct: buffers.values().map(|(bytes, _)| bytes).sum(),
            compulsory: buffers
                .values()
                .filter(|(_, is_private)| !is_private)
                .map(|(bytes, _)| bytes)
                .sum(),
            total: touches.map(|touch| touch.bytes).sum(),
        }
    }
}
