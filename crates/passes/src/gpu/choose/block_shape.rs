//! The block's shape: how many threads work on a row, and how many rows run side by side.
//!
//! ```text
//! a row of 8 f32: 2 threads, 64 rows      of 768: 64 threads, 2 rows      of 8,192: 512 threads
//! ```

use itertools::Itertools;

use super::privatize::Partial;
use super::registers::most_points;
use super::shared_memory::SharedAllocator;
use super::vectorize::widest_lanes;
use crate::gpu::schedule::step::StepSchedule;
use crate::gpu::schedule::{BlockShape, mapped_nests};
use crate::loop_ir::{Context, Item, LoopKernel, Nest, Role, points_of};
use crate::target::Gpu;
use crate::target::gpu::{LIGHT_POINTS, WARP};

/// Fewer threads wait less at barriers, and load each of a row's scalars less often. So a thread
/// takes up to this many vectors of a row, with up to this many points in all.
pub(super) const VECTORS_PER_THREAD: u32 = 4;
const POINTS_PER_THREAD: u32 = 24;

/// The vectors for each thread at which the largest block pays.
const VERY_LONG: i128 = 16;

/// Above this, a bound on a nest's points comes from open dims and says nothing.
const TELLING_BOUND: i128 = 1 << 24;

/// The threads that a row can use, and whether each needs just half of its registers.
pub(super) fn threads_per_row(
    kernel: &LoopKernel,
    steps: &[StepSchedule],
    partials: &[Partial],
    most_lanes: u32,
    context: &Context,
    gpu: &Gpu,
) -> (u32, bool) {
    let is_on_chip = |buffer| {
        matches!(context.buffer(buffer).role, Role::Scratch | Role::Forwarded)
            || partials.iter().any(|partial| partial.buffer == buffer)
    };
    let nests = kernel.body.iter().filter_map(Item::nest);
    let nests = nests.map(|nest| (nest, most_points(nest, context, is_on_chip))).collect_vec();
    let are_light = nests.iter().all(|&(_, points)| points >= LIGHT_POINTS);
    // A step in registers needs them more than the work around it needs threads.
    let most = if are_light && steps.is_empty() { gpu.max_threads } else { gpu.large_block };
    let of_nests = nests.iter().map(|&(nest, points)| {
        let lanes = widest_lanes(nest, context, is_on_chip).min(most_lanes).min(points);
        for_throughput(nest, lanes, points, context, gpu).min(most)
    });
    let of_scans = kernel.body.iter().filter_map(|item| match item {
        Item::Serial(scan) => Some(for_scan(&scan.body, steps, context, gpu).min(most)),
        Item::Nest(_) | Item::Matmul(_) => None,
    });
    let wanted = of_nests.chain(of_scans);
    (wanted.chain(steps.iter().map(|step| step.grid.threads())).max().unwrap_or(1), are_light)
}

/// As many rows as fill a block, and as have room for their scratch.
pub(super) fn with_rows(
    threads_per_row: u32,
    kernel: &LoopKernel,
    allocator: &SharedAllocator,
    gpu: &Gpu,
) -> BlockShape {
    let threads = if kernel.prologue.is_empty() { gpu.small_block } else { gpu.large_block };
    let most = threads_for(kernel.tasks().rows_each.range().1, (threads / threads_per_row).max(1));
    std::iter::successors(Some(most.max(WARP / threads_per_row)), |rows| Some(rows / 2))
        .map(|rows| BlockShape { threads_per_row, rows })
        .take_while(|shape| shape.rows > 1 && shape.threads() >= WARP)
        .find(|shape| can_share(kernel, threads_per_row) && allocator.has_room_for(shape.rows))
        .unwrap_or(BlockShape { threads_per_row: threads_per_row.max(WARP), rows: 1 })
}

/// The least power of two that reaches `count`, but at most `limit`, which is one too.
pub(super) fn threads_for(count: i128, limit: u32) -> u32 {
    (count.clamp(1, limit.into()) as u32).next_power_of_two()
}

/// The rows of a block come to barriers together, so loops that hold any must be equally long,
/// unless each row is one thread that needs none.
fn can_share(kernel: &LoopKernel, threads_per_row: u32) -> bool {
    let is_even = |nest: &Nest| {
        nest.loops.iter().all(|index| !index.extent.has_indices())
            || nest.stmts.iter().all(|stmt| stmt.sink.combiner().is_none())
    };
    threads_per_row == 1 || kernel.body.iter().all(|item| item.nest().is_some_and(is_even))
}

/// Each time step waits for the one before, so each of its points gets a thread. The copies into
/// and out of a scan, which are the nests among its own `items`, take little time beside them.
fn for_scan(items: &[Item], steps: &[StepSchedule], context: &Context, gpu: &Gpu) -> u32 {
    let time_loops = items.iter().filter(|item| item.nest().is_none());
    let nests = time_loops.flat_map(|item| mapped_nests(std::slice::from_ref(item), steps));
    let wanted = |nest| match likely_points(nest, context) {
        Points::Known(points) => threads_for(points, gpu.max_threads),
        Points::Guessed(points) => threads_for(points, gpu.large_block),
    };
    nests.map(wanted).max().unwrap_or(1)
}

fn for_throughput(nest: &Nest, lanes: u32, most_points: u32, context: &Context, gpu: &Gpu) -> u32 {
    let most = most_points.min(POINTS_PER_THREAD);
    let (Points::Known(points) | Points::Guessed(points)) = likely_points(nest, context);
    let vectors = (points + i128::from(lanes) - 1) / i128::from(lanes);
    let each = i128::from(VECTORS_PER_THREAD.min(most / lanes));
    let iterations = (vectors - 1) / i128::from(gpu.max_threads) + 1;
    let stays_in_registers =
        iterations <= each && nest.loops.iter().all(|it| it.extent.range().1 <= TELLING_BOUND);
    let limit = if stays_in_registers || iterations >= VERY_LONG {
        gpu.max_threads
    } else {
        gpu.large_block
    };
    threads_for(vectors, WARP).max(threads_for((vectors + each - 1) / each, limit))
}

enum Points {
    Known(i128),
    Guessed(i128),
}

fn likely_points(nest: &Nest, context: &Context) -> Points {
    let points = points_of(&nest.loops);
    match points.range().1 {
        bound @ ..=TELLING_BOUND => Points::Known(bound),
        _ => Points::Guessed(context.hints.generous(&points) as i128),
    }
}
