//! The time that a kernel takes, counted in bytes of memory traffic.

use std::collections::BTreeSet;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Atom, Dim, SizeHints, Target};
use indexmap::IndexMap;

use super::in_memory::MAX_TERMS;
use super::rows::{Rows, SharedAxes};
use super::summary::{Summary, effort};
use crate::loops::{Context, Step};

/// The most expressions in one kernel, unless a single step has more.
const MAX_KERNEL_SIZE: usize = 2000;

/// Each element of a task's partial result stands for at least this many points.
const POINTS_PER_PARTIAL: i64 = 16;

const BRIEF_LAUNCHES: f64 = 16.0;

/// The figures of a kind of target. They never come from the machine at hand, so that a graph
/// gets the same kernels, and the same bits, everywhere.
pub(crate) struct Machine {
    launch_bytes: f64,
    bytes_per_instruction: f64,
    /// The size of a row of which half is still cached when the next step comes to it.
    cache_bytes: f64,
    /// The number of tasks below which the machine is noticeably idle.
    workers: f64,
    /// The fewest points that are worth a task.
    grain: i64,
    max_tasks: i64,
    /// The points in a tile of a long innermost loop. The steps of most strided pads divide it.
    tile: i64,
    /// Tiles that each take long, because of the loops around them, shrink to fill the machine.
    least_tile: i64,
    /// What an instruction costs when every task repeats it, with its share of the loads.
    bytes_per_repeat: f64,
    /// Tasks with less work than this may be few so that their partial results are, at no charge.
    /// A small tensor is then read once, as a large one is.
    brief_task_bytes: f64,
    /// Whether each row may leave a partial result of its own.
    has_row_partials: bool,
    /// Whether one thread runs a sample's scan. Other work of its size then at most doubles its time.
    scans_alone: bool,
    /// Whether a scan loads for its next step. The host runs ahead by itself.
    pub(super) stages_scans: bool,
    /// Whether a tile is transposed by shuffles, since reading down its columns would be slow.
    pub(super) shuffles_tiles: bool,
}

impl Machine {
    pub fn of(target: Target) -> Self {
        match target {
            Target::Cpu(_) => Self {
                scans_alone: true,
                stages_scans: false,
                shuffles_tiles: true,
                launch_bytes: 256e3,
                bytes_per_instruction: 0.25,
                cache_bytes: 4e6,
                workers: 8.0,
                grain: 16384,
                max_tasks: 64,
                tile: 7680,
                least_tile: 7680,
                bytes_per_repeat: 0.25,
                brief_task_bytes: 0.0,
                has_row_partials: false,
            },
            Target::Cuda { .. } => Self {
                scans_alone: false,
                stages_scans: true,
                shuffles_tiles: false,
                launch_bytes: 8e6,
                bytes_per_instruction: 0.1,
                cache_bytes: 256e3,
                workers: 256.0,
                grain: 256,
                max_tasks: 2048,
                tile: 4096,
                least_tile: 16,
                bytes_per_repeat: 1.5,
                brief_task_bytes: 1e6,
                has_row_partials: true,
            },
        }
    }

    /// Cuts tensors of a few hundred elements as the real machine cuts those of millions.
    pub fn miniature(target: Target) -> Self {
        let (launch_bytes, cache_bytes, tile) = (64.0, 1e3, 96);
        Self { launch_bytes, cache_bytes, grain: 4, tile, least_tile: tile, ..Self::of(target) }
    }

    /// Whether a launch is a part of this cost that is worth saving. Running a longer kernel early
    /// would only make its results take more memory, and leave the cache before their use.
    pub(super) fn is_brief(&self, cost: f64) -> bool {
        cost < BRIEF_LAUNCHES * self.launch_bytes
    }

    /// How many rows a task takes, given the points of all rows and the partial results of one task.
    pub(super) fn rows_per_task(&self, rows: &Dim, points: &Dim, partials: &Dim) -> Dim {
        let least_points = (partials * POINTS_PER_PARTIAL).greatest(self.grain);
        let tasks = points.floor_div(least_points).least(self.max_tasks).greatest(1);
        let even_share = rows.ceil_div(tasks).greatest(1);
        if partials.is(0) { even_share } else { even_share.least(MAX_TERMS) }
    }

    /// Whether to give a result one partial result for each of the `parts` that rows add to it.
    /// One for each task is wasteful where a task adds to few of its elements.
    pub(super) fn prefers_row_partials(&self, elements: f64, parts: f64, points: f64) -> bool {
        self.has_row_partials
            && parts <= self.max_tasks as f64
            && 2.0 * POINTS_PER_PARTIAL as f64 * elements * parts <= points
    }

    /// Whether it is quicker for each of the `tasks` of `reader` to run `steps` than to launch them.
    /// If an open dim turns out to be huge, that must still take no longer than the reader does.
    pub(super) fn repeats_cheaply(
        &self,
        steps: &[Step],
        reader: &[Step],
        tasks: &Dim,
        context: &Context,
    ) -> bool {
        let work = |steps: &[Step], value: &dyn Fn(&Dim) -> f64| {
            steps.iter().map(|step| effort(step, &value).0).sum::<f64>() * self.bytes_per_repeat
        };
        let mut open = BTreeSet::new();
        for index in steps.iter().flat_map(|step| &step.loops) {
            index.extent.for_each_atom(|atom| {
                open.extend(matches!(atom, Atom::Symbol(_)).then(|| atom.clone()))
            });
        }
        let is_safe = |huge: &Atom| {
            let value = |length: &Dim| SizeHints::lopsided(length, huge);
            work(steps, &value) * value(tasks) <= work(reader, &value).max(self.launch_bytes)
        };
        let likely = work(steps, &|length| context.hint(length));
        likely * context.hint(tasks).max(self.workers) < self.launch_bytes
            && open.iter().all(is_safe)
    }

    /// The best rows for one kernel that runs all of `steps`, and its cost; `None` if they should
    /// not share one. `escapes` tells whether another kernel reads a buffer.
    pub(super) fn best_kernel(
        &self,
        steps: &[&Summary],
        may_cross: bool,
        escapes: impl Fn(BufferId) -> bool,
    ) -> Option<(Rows, f64)> {
        let is_too_long = steps.iter().map(|step| step.size).sum::<usize>() > MAX_KERNEL_SIZE;
        let has_product = steps.iter().any(|step| step.is_product);
        if steps.len() > 1 && (is_too_long || has_product || self.serializes(steps)) {
            return None;
        }
        let (shared, traffic) = (SharedAxes::find(steps), Traffic::of(steps, escapes));
        let choices = [false, may_cross].map(|may_cross| {
            let rows = shared.rows(may_cross, self.tile);
            Rows { tile: self.tile_for(steps, &rows), ..rows }
        });
        let priced = choices.map(|rows| (self.cost(steps, &rows, &traffic), rows));
        priced.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(cost, rows)| (rows, cost))
    }

    /// Whether a scan would hold back a step that could run all its time steps at once.
    fn serializes(&self, steps: &[&Summary]) -> bool {
        let carried = |scan: &&Summary| {
            scan.scan_width.map(|width| if self.scans_alone { scan.points } else { width })
        };
        let most = steps.iter().filter_map(carried).reduce(f64::max);
        let most = most.map(|points| (2.0 * points).max(self.grain as f64));
        steps
            .iter()
            .any(|step| step.scan_width.is_none() && most.is_some_and(|it| step.points > it))
    }

    fn tile_for(&self, steps: &[&Summary], rows: &Rows) -> i64 {
        let points = steps.iter().map(|step| step.points).fold(0.0, f64::max);
        let is_too_coarse = |tile| {
            let count = row_count(steps[0], rows, tile);
            count < self.workers && points / count >= 2.0 * self.tile as f64
        };
        let mut tile = self.tile;
        while tile > self.least_tile && is_too_coarse(tile) {
            tile /= 2;
        }
        tile
    }

    fn cost(&self, steps: &[&Summary], rows: &Rows, traffic: &Traffic) -> f64 {
        let row_count = row_count(steps[0], rows, rows.tile);
        let written = rows.crossing.iter().flat_map(|&step| steps[step].written());
        let partials: f64 = written.map(|touch| touch.elements).sum();
        let points = steps.iter().map(|step| step.points).fold(0.0, f64::max);
        let least_points = (partials * POINTS_PER_PARTIAL as f64).max(self.grain as f64);
        let mut tasks = (points / least_points).min(row_count).clamp(1.0, self.max_tasks as f64);
        if partials > 0.0 {
            tasks = tasks.max(row_count / MAX_TERMS as f64);
        }

        let row_bytes = traffic.distinct / row_count;
        let missed = row_bytes / (row_bytes + self.cache_bytes);
        let instructions: f64 = steps.iter().map(|step| step.instructions).sum();
        let work = traffic.compulsory
            + missed * (traffic.total - traffic.compulsory)
            + instructions * self.bytes_per_instruction;
        let combining =
            if rows.crossing.is_empty() { 0.0 } else { self.launch_bytes + 8.0 * partials * tasks };
        let is_brief = work / tasks < self.brief_task_bytes;
        let busy = if is_brief { (points / self.grain as f64).min(row_count) } else { tasks };
        self.launch_bytes + combining + work * (self.workers / busy.max(tasks)).max(1.0)
    }
}

fn row_count(first: &Summary, rows: &Rows, tile: i64) -> f64 {
    let loops = &first.loops;
    let run: f64 = loops[loops.len() - rows.tiled_loops..].iter().map(|own| own.length).product();
    let whole_rows: f64 = rows.axes.iter().map(|axis| loops[axis[0]].length).product();
    whole_rows * (run / tile as f64).ceil()
}

/// The bytes that some steps touch.
struct Traffic {
    /// Each buffer once.
    distinct: f64,
    /// Each buffer once, but for those that no other kernel sees.
    compulsory: f64,
    /// Each buffer once for each step.
    total: f64,
}

impl Traffic {
    fn of(steps: &[&Summary], escapes: impl Fn(BufferId) -> bool) -> Self {
        let touches = steps.iter().flat_map(|step| &step.touches);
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
