//! NVIDIA's GPUs. The constants hold for every generation, and [`Gpu`] has what may differ.

use gradfuse_ir::kernel::{
    FIRST_ASYNC_COPY_SM, FIRST_MATRIX_SM, FIRST_WARP_EXTREMUM_SM, GPU_SHARED_BYTES,
    GPU_VECTOR_BYTES,
};

use super::{
    Backend, FusionModel, LongRows, MachineModel, MatmulSupport, RepeatLimits, SizeLimits,
    TransposeTile,
};

pub(crate) const WARP: u32 = 32;

/// The unit in which global memory is read and written.
pub(crate) const SECTOR_BYTES: u32 = 32;

/// The floats of a sector, at their narrowest.
pub(crate) const ROW_PERIOD: u32 = SECTOR_BYTES / 2;

/// The bytes that cover each bank of shared memory once.
pub(crate) const BANKS_BYTES: i64 = 128;

/// The widest load or store, and the most elements in one.
pub(crate) const VECTOR_BYTES: u32 = GPU_VECTOR_BYTES;
pub(crate) const MAX_LANES: u32 = 8;

pub(crate) const REGISTER_BYTES: usize = 4;

/// A thread's registers for loads in flight and accumulators. As many again are left for addresses,
/// guards and arithmetic.
pub(crate) const DATA_REGISTERS: usize = 112;

/// The largest block leaves each thread half its registers. It is only for nests of which
/// [`DATA_REGISTERS`] hold this many points.
pub(crate) const LIGHT_POINTS: u32 = 8;

/// An estimate of a thread's registers beside the vectors that it keeps from nest to nest, fitted to
/// norms on sm_90: some for any kernel, some for each buffer that it walks, and one in each lane for
/// so many instructions of a point.
pub(crate) const BASE_REGISTERS: u32 = 20;
pub(crate) const STREAM_REGISTERS: u32 = 4;
pub(crate) const COST_PER_REGISTER: u32 = 4;

/// How far that estimate can be too low.
pub(crate) const REGISTER_MARGIN: u32 = 20;

/// The threads of the largest block that leaves each all its registers.
pub(crate) const LARGE_BLOCK: u32 = 256;

/// The side of the matrices that `ldmatrix` loads, and that `mma` operands are made of.
pub(crate) const FRAGMENT_SIDE: i64 = 8;

#[derive(Clone, Copy)]
pub(crate) struct Gpu {
    /// With fewer blocks than this, part of a large card is idle.
    pub multiprocessors: u32,
    /// For one block.
    pub shared_bytes: usize,
    /// Of one SM, and the most that one thread can have.
    pub registers: u32,
    pub thread_registers: u32,
    /// The most threads in a block, so that each can still have 128 registers.
    pub max_threads: u32,
    /// Short rows share a block until it has this many threads.
    pub small_block: u32,
    /// The same for a block with a prologue, whose rows share its cost. `max_threads` are only for
    /// rows that then stay in registers, and for very long ones, which tend to be few.
    pub large_block: u32,
    pub long_rows: LongRows,
    /// The most loads that an unrolled loop may keep in a thread's registers.
    pub unrolled_loads: usize,
    /// The choices for each side of a GEMM's tile, and the most warps that share one on tensor cores.
    pub gemm_sides: [u32; 3],
    pub gemm_warps: u32,
    /// The blocks of a GEMM that should share an SM, so that one multiplies while another waits.
    pub gemm_blocks: u32,
    /// Whether it has `ldmatrix` and `mma.m16n8k16`.
    pub has_tensor_cores: bool,
    /// Whether the user lets them take f32 operands, rounded to TF32.
    pub allows_tf32: bool,
    /// Whether it has `cp.async`, and the most stages of shared memory that a GEMM then fills.
    pub has_async_copies: bool,
    pub gemm_stages: u32,
    /// Whether one instruction gives the maximum of a warp.
    pub has_warp_extremum: bool,
    /// About how many multiplications an element from global memory is worth, by FMA and on
    /// tensor cores.
    pub fma_per_load: f64,
    pub mma_per_load: f64,
}

pub(super) fn described(sm: u32) -> Gpu {
    Gpu {
        multiprocessors: 128,
        shared_bytes: GPU_SHARED_BYTES,
        registers: 1 << 16,
        thread_registers: 255,
        max_threads: 512,
        small_block: 128,
        large_block: LARGE_BLOCK,
        long_rows: LongRows { shortest: 1025, longest: 8192, workers: 128 },
        unrolled_loads: 16,
        gemm_sides: [128, 64, 32],
        gemm_warps: 8,
        // The estimate of a GEMM's registers is fitted to this SM. On others, two blocks spill.
        gemm_blocks: if sm == 90 { 2 } else { 1 },
        has_tensor_cores: sm >= FIRST_MATRIX_SM,
        allows_tf32: false,
        has_async_copies: sm >= FIRST_ASYNC_COPY_SM,
        gemm_stages: 3,
        has_warp_extremum: sm >= FIRST_WARP_EXTREMUM_SM,
        fma_per_load: 16.0,
        mma_per_load: 64.0,
    }
}

pub(super) fn machine(gpu: Gpu) -> MachineModel {
    MachineModel {
        vector_lanes: i64::from(WARP / 2),
        fusion: FusionModel {
            launch_bytes: 8e6,
            bytes_per_instruction: 0.1,
            bytes_per_repeat: 1.5,
            cache_bytes: 256e3,
            workers: f64::from(2 * gpu.multiprocessors),
            max_tasks: 2048,
            grain: 256,
            tile: 4096,
            least_tile: 16,
            brief_task_bytes: 1e6,
            max_reductions: 8,
            has_row_partials: true,
            group_tasks: Some(256),
            long_rows: Some(gpu.long_rows),
            row_period: ROW_PERIOD.into(),
            scans_on_one_thread: false,
        },
        matmul: MatmulSupport {
            depthwise: false,
            gemv: false,
            few_rows: 0,
            converts_lhs: true,
            integers: None,
        },
        // A tile must fill the machine in a product with few columns.
        repeats: RepeatLimits {
            tile_elements: 1 << 25,
            tile_rows: 2048,
            has_strands: false,
            step_work: 32e3,
        },
        // The padding puts a column in different banks.
        transpose: TransposeTile { side: WARP.into(), padding: 1, deinterleaves: &[] },
        size_classes: SizeLimits {
            states: &[32, 64, 256, 512, 1024],
            rows: &[64, 256, 1024, 4096, 8192],
            results: &[1 << 16, 1 << 18, 1 << 20, 1 << 22],
            tile_side: gpu.gemm_sides[0].into(),
            half_lanes: gpu.has_tensor_cores.then_some(MAX_LANES.into()),
            few_rows: None,
        },
        backend: Backend::Gpu(gpu),
    }
}
