//! The schedules of matmuls. Registers hold a tile of sums, which the epilogue reads from the stack.

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{DType, Dim, Index};

use super::{NestSchedule, Tiling};
use crate::loop_ir::{Access, Matmul, Nest, Tasks};

/// A blocked GEMM. `choose/gemm.rs` shows its loops.
pub(crate) struct Gemm {
    /// Counts the points of `batch`, `mc` and `nc`.
    pub task: Index,
    /// The loops that only choose a task.
    pub batch: Vec<Index>,
    /// The loops of M around the one that is cut into tiles of MR.
    pub outer_m: Vec<Index>,
    /// N in panels of NR.
    pub panels: Tiling,
    /// The tiles, of all of `outer_m`, and the panels that one task takes.
    pub mc: Tiling,
    pub nc: Tiling,
    /// If K has several blocks: the tiles and the panels whose sums the stack has room for.
    pub waiting: Option<[i64; 2]>,
    pub micro_kernel: MicroKernel,
    pub rhs_prefetch: Option<PanelPrefetch>,
    /// Where the next tile's part of the left operand begins, and the elements to ask for at each k.
    pub lhs_prefetch: Option<(Dim, Dim)>,
    pub epilogue: Epilogue,
}

/// While a task's tiles use one block of a packed panel, each fetches a share of the next.
pub(crate) struct PanelPrefetch {
    /// The offsets of the panel's next block of K, and of the panel that the next task has instead.
    pub next_block: Dim,
    pub next_task: Dim,
    /// The elements for each tile, and for each k of it.
    pub share: Dim,
    pub pace: Dim,
}

/// Sums one tile over one block of K.
pub(crate) struct MicroKernel {
    pub dtype: DType,
    /// The terms that each `k` stands for. Only integers have more than one.
    pub group: i64,
    /// Whether the sum of two neighbouring terms, of bytes, fits 16 bits.
    pub is_narrow: bool,
    pub tile: MicroTile,
    pub lhs: Access,
    /// At the first column of the current panel.
    pub rhs: Access,
    /// Its offsets in the panel's other streams, if that has several.
    pub later_streams: Vec<Dim>,
    pub m: Index,
    /// `m` in tiles of MR.
    pub tiles: Tiling,
    /// The loops of K around the innermost.
    pub outer_k: Vec<Index>,
    pub k: Index,
    /// The points of `outer_k`, and of `k`, that make one block of KC.
    pub kc: [Tiling; 2],
}

/// The sums that registers hold: MR rows of NR columns.
#[derive(Clone, Copy)]
pub(crate) struct MicroTile {
    pub mr: i64,
    /// The registers across it, and the lanes of each.
    pub vectors: i64,
    pub lanes: i64,
    /// The parts of its columns that are packed apart.
    pub streams: i64,
}

/// The elementwise work on a tile of finished sums.
pub(crate) struct Epilogue {
    pub nest: Nest,
    /// The same for a tile that has all its columns, if that is worth a copy of the code.
    pub whole: Option<Nest>,
    pub schedule: NestSchedule,
    /// One tile, row by row.
    pub sums: BufferId,
    pub rows: i64,
    pub elements: i64,
    /// What it reads and writes in memory along its rows. That is prefetched while the sums grow.
    pub prefetched: Vec<Access>,
}

/// A depthwise convolution. `choose/depthwise.rs` shows its loops.
pub(crate) struct Depthwise {
    /// Without the three loops below, and without its epilogue.
    pub matmul: Matmul,
    pub pixel: Index,
    pub channel: Index,
    pub tap: Index,
    /// The count of `tap`, if that loop is unrolled.
    pub unrolled_taps: Option<i64>,
    pub tile: MicroTile,
    pub pixel_tiles: Tiling,
    pub channel_blocks: Tiling,
    /// The offsets of what the next tile will be the first to read of the image.
    pub prefetched: Vec<Dim>,
    pub rows: Vec<Index>,
    pub tasks: Tasks,
    pub epilogue: Epilogue,
}

/// A convolution by Winograd's F(2x2, 3x3). `choose/winograd.rs` shows its loops.
pub(crate) struct Winograd {
    /// Counts the points of `batch`, `patch_blocks` and `panels`.
    pub task: Index,
    pub batch: Vec<Index>,
    /// The padded image, in terms of `pixel` and the channel.
    pub image: Access,
    pub pixel: [Index; 2],
    /// The results along each axis that one patch gives, and the loops that count all patches.
    pub pairs: [Tiling; 2],
    pub patches: Vec<Index>,
    pub patch_blocks: Tiling,
    pub panels: Tiling,
    pub channel_blocks: Index,
    /// The row and the column within a patch.
    pub place: [Index; 2],
    pub micro_kernel: MicroKernel,
    pub inputs: Planes,
    pub sums: Planes,
    pub epilogue: Epilogue,
}

/// Scratch memory with a plane for each place in a patch, and in that a row for each patch.
#[derive(Clone, Copy)]
pub(crate) struct Planes {
    pub buffer: BufferId,
    pub plane: i64,
    pub row: i64,
}

impl MicroKernel {
    pub fn k_blocks(&self) -> Dim {
        self.kc.iter().map(Tiling::count).product()
    }
}

impl MicroTile {
    pub fn nr(self) -> i64 {
        self.lanes * self.vectors
    }

    /// The same tile, with no more rows than the loop has.
    pub fn within(self, m: &Index) -> Self {
        Self { mr: m.extent.as_constant().map_or(self.mr, |it| it.clamp(1, self.mr)), ..self }
    }
}

impl Winograd {
    /// The sides of a patch and of its results.
    pub const PATCH: i64 = 4;
    pub const RESULTS: i64 = 2;
}
