//! The schedule of a matmul. `choose/gemm.rs` shows its loops.

use gradfuse_ir::kernel::VectorType;
use gradfuse_ir::plan::{BufferId, Work};
use gradfuse_ir::{DType, Dim, Index};

use super::SharedTile;
use crate::loop_ir::Nest;
use crate::target::gpu::{FRAGMENT_SIDE, VECTOR_BYTES, WARP};

pub(crate) struct Gemm {
    pub grid: Grid,
    pub tile: BlockTile,
    /// The loops over the tiles along M and N.
    pub tiles: [Index; 2],
    pub k: Dim,
    /// Which part of K the block takes. There is one part unless there is a `split_k`.
    pub part: Index,
    /// That of the sums.
    pub dtype: DType,
    pub atom: MmaAtom,
    pub operands: [Operand; 2],
    pub shared_tiles: [SharedTile; 2],
    pub copies: [CopyAtom; 2],
    /// How many pairs of tiles shared memory holds: the present one, and those on their way.
    pub stages: u32,
    pub epilogue: Epilogue,
    pub split_k: Option<SplitKSum>,
}

/// The second launch of a split-K GEMM, which adds up the parts and runs the real epilogue.
pub(crate) struct SplitKSum {
    pub grid: Grid,
    /// `[part, batch, m, n]`.
    pub partials: BufferId,
    /// The loops over the results, and the position among those of a thread's first.
    pub digits: Vec<Index>,
    pub first: Dim,
    pub epilogue: Epilogue,
    pub work: Work,
}

/// A launch with a block for each point of `digits`, which `task` counts.
pub(crate) struct Grid {
    pub task: Index,
    pub digits: Vec<Index>,
    /// The threads of a block, and the index of each.
    pub threads: u32,
    pub thread: Index,
    /// How many blocks an SM must have the registers for: PTX's `.minnctapersm`.
    pub min_blocks: u32,
}

/// The sums that one block takes.
#[derive(Clone, Copy)]
pub(crate) struct BlockTile {
    pub m: u32,
    pub n: u32,
}

/// How a thread moves an operand from global memory to its tile in shared memory.
#[derive(Clone, Copy)]
pub(crate) struct CopyAtom {
    /// The elements that it moves at once.
    pub lanes: u32,
    /// By `cp.async`, and not through registers.
    pub is_async: bool,
}

/// What multiplies the tiles in shared memory.
pub(crate) enum MmaAtom {
    Fma(Fma),
    TensorCore(TensorCore),
}

/// The threads form a grid, which repeats across the tile. At each repetition a thread has a square
/// of sums whose side is a vector.
pub(crate) struct Fma {
    pub vector: VectorType,
    pub thread_grid: [u32; 2],
}

/// The warps form a grid, which repeats across the tile. At each repetition a warp has a square of
/// 16 by 16 sums.
pub(crate) struct TensorCore {
    /// That of the operands. An f32 is rounded to TF32.
    pub dtype: DType,
    pub warp_grid: [u32; 2],
}

/// An operand as it lies in global memory: a matrix of *lines* by K, whose lines are M or N.
pub(crate) struct Operand {
    pub buffer: BufferId,
    pub lines: FusedAxis,
    pub k: FusedAxis,
    /// Whether neighbouring threads should load along K, and not along the lines.
    pub is_k_major: bool,
    /// The elements of the widest load that the shapes prove to be aligned.
    pub lanes: u32,
    pub offset: Dim,
    pub guards: Vec<Dim>,
}

/// Several loops that run as one, so that a position has digits. There is at least one.
pub(crate) struct FusedAxis {
    pub digits: Vec<Index>,
}

/// The statements that follow the sum. Neighbouring threads take neighbouring columns.
pub(crate) struct Epilogue {
    pub m: FusedAxis,
    pub n: FusedAxis,
    /// The columns that a thread takes at once.
    pub lanes: u32,
    pub nest: Nest,
    pub sum: BufferId,
}

impl Grid {
    /// The thread's row and column, if the block's threads are laid out in rows of this width.
    pub fn thread_at(&self, width: u32) -> (Dim, Dim) {
        let own = Dim::from(&self.thread);
        (own.floor_div(i64::from(width)), own.modulo(i64::from(width)))
    }
}

impl BlockTile {
    pub fn sides(self) -> [u32; 2] {
        [self.m, self.n]
    }
}

impl MmaAtom {
    pub fn threads(&self) -> u32 {
        match self {
            Self::Fma(fma) => fma.thread_grid.iter().product(),
            Self::TensorCore(core) => core.warp_grid.iter().product::<u32>() * WARP,
        }
    }

    /// That of the tiles in shared memory.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Fma(fma) => fma.vector.dtype,
            Self::TensorCore(core) => core.dtype,
        }
    }

    /// The rows of a *slab*: consecutive rows of the tile, in which every thread has sums. The sums
    /// pass through shared memory one slab at a time.
    pub fn slab_rows(&self) -> u32 {
        match self {
            Self::Fma(fma) => fma.thread_grid[0] * fma.vector.lanes,
            Self::TensorCore(core) => core.warp_grid[0] * TensorCore::SIDE,
        }
    }

    /// The elements from one row of a slab to the next. The padding puts the four rows that half a
    /// warp stores on different banks.
    pub fn slab_pitch(&self, tile: BlockTile) -> u32 {
        match self {
            Self::Fma(_) => tile.n,
            Self::TensorCore(_) => tile.n + FRAGMENT_SIDE as u32,
        }
    }
}

impl TensorCore {
    /// The side of a warp's square.
    pub const SIDE: u32 = 16;

    /// The K of one instruction: two rows of `ldmatrix`.
    pub fn k(&self) -> u32 {
        2 * VECTOR_BYTES / self.dtype.size() as u32
    }
}

impl FusedAxis {
    pub fn last(&self) -> &Index {
        &self.digits[self.digits.len() - 1]
    }
}
