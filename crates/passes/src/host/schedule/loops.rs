//! The schedule of a kernel that is made of loop nests.

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};

use crate::loop_ir::Access;

pub(crate) struct LoopSchedule {
    pub row_block: Option<RowBlock>,
    /// One for each of the kernel's nests, in their order.
    pub nests: Vec<NestSchedule>,
}

/// The rows that each nest runs on before the next begins.
pub(crate) struct RowBlock {
    /// The most rows in one.
    pub size: Dim,
    /// The position of its last row.
    pub last: Index,
}

pub(crate) struct NestSchedule {
    pub vectors: Vectorization,
    /// The iterations of the loop around the innermost that are unrolled into it.
    pub unroll_and_jam: Option<i64>,
    pub prefetches: Vec<Prefetch>,
    pub streaming: Option<Streaming>,
}

/// How the innermost loop runs.
#[derive(Clone, Copy)]
pub(crate) struct Vectorization {
    pub lanes: u32,
    /// The points after which the divisions in its offsets repeat their pattern.
    pub period: i64,
    /// How many vectors make a whole number of periods.
    pub unroll: u32,
    /// The iterations of the loop around it that each vector runs down before the next begins.
    pub row_tile: Option<i64>,
    /// The iterations of the loop around it whose instructions alternate. For plain stores alone.
    pub rows_side_by_side: i64,
}

/// Elements for a nest to ask for, at each of its points.
#[derive(Clone)]
pub(crate) struct Prefetch {
    pub buffer: BufferId,
    pub offset: Dim,
    /// The distance between the elements of neighbouring lanes.
    pub stride: i64,
}

/// The stores of a nest that go past the caches.
pub(crate) struct Streaming {
    pub targets: Vec<Access>,
    /// They do where this is at least 0.
    pub condition: Dim,
    /// The points that are then peeled, so that the first whole vector is aligned.
    pub peeled: Dim,
}

impl NestSchedule {
    pub fn plain(vectors: Vectorization) -> Self {
        Self { vectors, unroll_and_jam: None, prefetches: Vec::new(), streaming: None }
    }
}

impl Vectorization {
    pub const SCALAR: Self =
        Self { lanes: 1, period: 1, unroll: 1, row_tile: None, rows_side_by_side: 1 };

    /// The points of one iteration of the unrolled loop.
    pub fn step(self) -> u32 {
        self.lanes * self.unroll
    }
}
