//! What the passes know of machines, as data.
//!
//! `host.rs` and `gpu.rs` each describe their targets once. A new CPU level or GPU generation is a
//! new description there, which that file's `described` gives. The shared passes read the fields of
//! [`MachineModel`] and never its `backend`. Lengths of open dims come from [`gradfuse_ir::SizeHints`].
//!
//! No figure comes from the machine at hand, so a graph gets the same kernels, and the same bits,
//! everywhere.

pub(crate) mod costs;
pub(crate) mod gpu;
pub(crate) mod host;

use gradfuse_ir::{Error, Result, Target};

pub(crate) use gpu::Gpu;
pub(crate) use host::Host;

#[derive(Clone, Copy)]
pub(crate) struct MachineModel {
    /// The consecutive f32 elements that an innermost loop needs to be efficient.
    pub vector_lanes: i64,
    pub fusion: FusionModel,
    pub matmul: MatmulSupport,
    pub repeats: RepeatLimits,
    pub transpose: TransposeTile,
    pub size_classes: SizeLimits,
    pub backend: Backend,
}

/// The figures that only a target's own passes and schedules read.
#[derive(Clone, Copy)]
pub(crate) enum Backend {
    Host(Host),
    Gpu(Gpu),
}

/// The figures of fusion's cost model, which counts time in bytes of memory traffic.
#[derive(Clone, Copy)]
pub(crate) struct FusionModel {
    pub launch_bytes: f64,
    pub bytes_per_instruction: f64,
    /// What an instruction costs when every task repeats it, with its share of the loads.
    pub bytes_per_repeat: f64,
    /// The size of a row of which half is still cached when the next nest comes to it.
    pub cache_bytes: f64,
    /// The number of tasks below which the machine is noticeably idle.
    pub workers: f64,
    pub max_tasks: i64,
    /// The fewest points that are worth a task.
    pub grain: i64,
    /// The points in a tile of a long innermost loop. The steps of most strided pads divide it.
    pub tile: i64,
    /// Tiles that each take long, because of the loops around them, shrink to this at most.
    pub least_tile: i64,
    /// Tasks with less work than this may be few so that their partial results are, at no charge.
    /// A small tensor is then read once, as a large one is.
    pub brief_task_bytes: f64,
    /// The most reductions in one nest, each of which holds its accumulators in registers.
    pub max_reductions: usize,
    /// Whether each row may leave a partial result of its own.
    pub has_row_partials: bool,
    /// The most tasks for one group of rows, if tasks may be put in groups.
    pub group_tasks: Option<i64>,
    pub long_rows: Option<LongRows>,
    /// Rows that lie a multiple of this many elements apart are aligned alike. A power of two.
    pub row_period: i64,
    /// Whether one thread runs a sample's scan. Other work of its size then at most doubles its time.
    pub scans_on_one_thread: bool,
}

/// The rows that a whole task works on together, and that stay in its registers.
#[derive(Clone, Copy)]
pub(crate) struct LongRows {
    pub shortest: i64,
    pub longest: i64,
    /// The number of such tasks that fills the machine.
    pub workers: i64,
}

/// The contractions that a target has matmul schedules for. The others are plain reductions.
#[derive(Clone, Copy)]
pub(crate) struct MatmulSupport {
    pub depthwise: bool,
    /// One row times a constant matrix.
    pub gemv: bool,
    /// Up to this many rows do not pay for transposing the other operand in each run.
    pub few_rows: i64,
    /// Whether a GEMM can pad and widen its left operand as it loads it.
    pub converts_lhs: bool,
    /// How it multiplies short integers, if it has a GEMM for them.
    pub integers: Option<IntegerDot>,
}

/// The terms that one instruction multiplies and adds to a lane of 32 bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IntegerDot {
    /// Two of i16.
    Pairs,
    /// Also four of u8 by i8.
    Bytes,
}

/// When launches are repeated, for the tiles of a large value or for the steps of a scan.
#[derive(Clone, Copy)]
pub(crate) struct RepeatLimits {
    /// The elements in a tile. A value with no more is stored whole.
    pub tile_elements: i64,
    /// A tile has at least this many rows, since each turn reads its products' weights again.
    pub tile_rows: i64,
    /// Whether a worker can run whole tiles by itself.
    pub has_strands: bool,
    /// The fewest multiplications by shared weights that make a sample's step worth launches.
    pub step_work: f64,
}

/// Where a target's size classes end. Each list rises, and has at most five limits.
#[derive(Clone, Copy)]
pub(crate) struct SizeLimits {
    /// The length of an axis of a scan's state.
    pub states: &'static [i64],
    /// The length of a row that is read more than once.
    pub rows: &'static [i64],
    /// The elements of a contraction's result.
    pub results: &'static [i64],
    /// The rows or columns of a result that fill the widest tile.
    pub tile_side: i64,
    /// The 16-bit elements of a GEMM's load, if their alignment must be known.
    pub half_lanes: Option<i64>,
    /// If a length of 1 has a class where it would leave vectors, tiles or workers idle: the rows of
    /// a product that are few enough for another.
    pub few_rows: Option<i64>,
}

/// The square tile of scratch memory through which a transposition passes.
#[derive(Clone, Copy)]
pub(crate) struct TransposeTile {
    pub side: i64,
    /// Unused elements after each row.
    pub padding: i64,
    /// The ways of the deinterleaving passes that transpose it, whose product is the side. With
    /// none, it is read down its columns.
    pub deinterleaves: &'static [i64],
}

impl MachineModel {
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn of(target: Target) -> Result<Self> {
        match target {
            Target::Cpu(level) => host::described(level).map(host::machine),
            Target::Cuda { sm } => Some(gpu::machine(gpu::described(sm))),
            _ => None,
        }
        .ok_or_else(|| Error::Unsupported(format!("the target {target} has no description")))
    }

    /// A machine that has no TF32 stays as it is.
    pub fn allowing_tf32(mut self, allows_tf32: bool) -> Self {
        if let Backend::Gpu(gpu) = &mut self.backend {
            gpu.allows_tf32 = allows_tf32;
        }
        self
    }

    /// Cuts tensors of a few hundred elements as the real machine cuts those of millions.
    pub fn in_miniature(self) -> Self {
        let (launch_bytes, cache_bytes, grain, tile) = (64.0, 1e3, 4, 96);
        let fusion =
            FusionModel { launch_bytes, cache_bytes, grain, tile, least_tile: tile, ..self.fusion };
        let repeats =
            RepeatLimits { tile_elements: 48, tile_rows: 2, step_work: 4.0, ..self.repeats };
        match self.backend {
            Backend::Host(_) => Self { fusion, repeats, ..self },
            // Its tasks are small already.
            Backend::Gpu(_) => Self { repeats, ..self },
        }
    }
}
