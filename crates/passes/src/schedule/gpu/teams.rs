//! Chooses how many threads work on a row, and how many rows a block runs side by side.

use super::crew::{Crew, WARP, threads_for};
use super::partials::Partial;
use super::scratch::Room;
use super::width::widest_lanes;
use crate::fuse::{Fused, Item, Nest, all_nests};
use crate::loops::{Context, Role, points_of};

/// Short rows share a block until it has this many threads.
const SHARED_BLOCK: u32 = 128;

/// A block with a prologue has more teams, which share its cost.
const LARGE_BLOCK: u32 = 256;

/// For rows that then stay in registers, and for very long ones, which tend to be few. Each thread
/// can still have 128 registers.
pub(super) const LARGEST_BLOCK: u32 = 512;

/// Smaller teams wait less at barriers, and load each of a row's scalars less often. So a thread
/// takes up to this many vectors of a row, with up to this many points in all.
pub(super) const VECTORS_PER_THREAD: u32 = 4;
const POINTS_PER_THREAD: u32 = 24;

/// The vectors for each thread at which the largest block pays.
const VERY_LONG: i128 = 16;

/// Above this, a bound on a nest's points comes from open dims and says nothing.
const TELLING_BOUND: i128 = 1 << 24;

/// `count` teams of `size` consecutive threads. Both are powers of two, and they fill whole warps.
#[derive(Clone, Copy)]
pub(super) struct Teams {
    pub size: u32,
    pub count: u32,
}

impl Teams {
    /// The threads that a row can use.
    pub fn size_for(fused: &Fused, context: &Context, partials: &[Partial]) -> u32 {
        let is_on_chip = |buffer| {
            matches!(context.buffer(buffer).role, Role::Scratch | Role::Forwarded)
                || partials.iter().any(|partial| partial.buffer == buffer)
        };
        let sizes = fused.body.iter().map(|item| match item {
            Item::Nest(nest) => {
                for_throughput(nest, widest_lanes(nest, context, is_on_chip), context)
            }
            Item::Sequence { items, .. } => for_scan(items, context),
        });
        sizes.max().unwrap_or(1)
    }

    pub fn of(size: u32, fused: &Fused, room: &Room) -> Self {
        let threads = if fused.prologue.is_empty() { SHARED_BLOCK } else { LARGE_BLOCK };
        let most = threads_for(fused.rows_per_task.range().1, (threads / size).max(1));
        let counts = std::iter::successors(Some(most.max(WARP / size)), |count| Some(count / 2));
        counts
            .map(|count| Self { size, count })
            .take_while(|teams| teams.count > 1 && teams.threads() >= WARP)
            .find(|teams| can_share(fused, size) && room.suits_teams(teams.count))
            .unwrap_or(Self { size: size.max(WARP), count: 1 })
    }

    /// All the threads as one team.
    pub fn united(self) -> Self {
        Self { size: self.threads(), count: 1 }
    }

    pub fn threads(self) -> u32 {
        self.size * self.count
    }

    /// The threads at one place of each team, which share the loop over the rows.
    pub fn crew(self) -> Crew {
        Crew { stride: self.size, width: self.count }
    }
}

/// Teams come to barriers together, so loops that hold any must be equally long, unless each team
/// is one thread that needs none.
fn can_share(fused: &Fused, size: u32) -> bool {
    let is_even = |item: &Item| match item {
        Item::Nest(nest) => {
            nest.loops.iter().all(|index| !index.extent.has_indices())
                || nest.stages.iter().all(|stage| stage.sink.combiner().is_none())
        }
        Item::Sequence { .. } => false,
    };
    size == 1 || fused.body.iter().all(is_even)
}

/// Each time step waits for the one before, so each of its points gets a thread. The copies into
/// and out of a scan, which are the nests among its own `items`, take little time beside them.
fn for_scan(items: &[Item], context: &Context) -> u32 {
    let steps = items.iter().flat_map(|item| match item {
        Item::Nest(_) => Vec::new(),
        Item::Sequence { items, .. } => all_nests(items),
    });
    let wanted = |nest| match likely_points(nest, context) {
        Points::Known(points) => threads_for(points, LARGEST_BLOCK),
        Points::Guessed(points) => threads_for(points, LARGE_BLOCK),
    };
    steps.map(wanted).max().unwrap_or(1)
}

fn for_throughput(nest: &Nest, lanes: u32, context: &Context) -> u32 {
    let (Points::Known(points) | Points::Guessed(points)) = likely_points(nest, context);
    let vectors = (points + i128::from(lanes) - 1) / i128::from(lanes);
    let each = i128::from(VECTORS_PER_THREAD.min(POINTS_PER_THREAD / lanes));
    let turns = (vectors - 1) / i128::from(LARGEST_BLOCK) + 1;
    let stays_in_registers =
        turns <= each && nest.loops.iter().all(|it| it.extent.range().1 <= TELLING_BOUND);
    let limit = if stays_in_registers || turns >= VERY_LONG { LARGEST_BLOCK } else { LARGE_BLOCK };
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
