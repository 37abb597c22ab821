//! The x86-64 levels.

use gradfuse_ir::CpuLevel;
use gradfuse_ir::plan::ALIGNMENT;

use super::{
    Backend, FusionModel, IntegerDot, MachineModel, MatmulSupport, RepeatLimits, SizeLimits,
    TransposeTile,
};

/// A cache line. The runtime aligns buffers to it.
pub(crate) const LINE_BYTES: i64 = ALIGNMENT as i64;

#[derive(Clone, Copy)]
pub(crate) struct Host {
    pub register_bytes: i64,
    /// Whether a short expression can have two vectors for each value, and not spill.
    pub has_spare_registers: bool,
    /// The rows of a nest that share their indices, or their columns' registers.
    pub rows_at_once: i64,
    /// The general registers that a micro-kernel can spare for the addresses of its rows.
    pub address_registers: i64,
    /// The independent sums that keep the FMA units busy: their count times their latency.
    pub fma_chains: i64,
    /// The register tiles of a GEMM. Each leaves registers for one row of the right operand and
    /// one element of the left.
    pub gemm_tiles: &'static [GemmTile],
    pub dot: IntegerDot,
    pub l1_bytes: i64,
    pub l2_bytes: i64,
    /// A program's share of the last level.
    pub l3_bytes: i64,
    /// The hardware prefetcher follows a run of this length, and stops at its end.
    pub page_bytes: i64,
    /// Rows that lie a multiple of this apart fall into too few of a cache's sets.
    pub critical_stride: i64,
    /// The fewest cores that a launch should fill.
    pub cores: i64,
}

/// MR rows by NR columns of sums, where NR is `vectors` registers wide.
pub(crate) struct GemmTile {
    pub mr: i64,
    pub vectors: i64,
    /// The relative time for each sum. Narrow tiles load more.
    pub time: f64,
}

const AVX2: Host = Host {
    register_bytes: 32,
    has_spare_registers: false,
    rows_at_once: 8,
    address_registers: 8,
    fma_chains: 8,
    gemm_tiles: &[
        GemmTile { mr: 6, vectors: 2, time: 1.0 },
        GemmTile { mr: 4, vectors: 3, time: 1.05 },
        GemmTile { mr: 8, vectors: 1, time: 1.25 },
        GemmTile { mr: 1, vectors: 8, time: 2.0 },
    ],
    dot: IntegerDot::Pairs,
    l1_bytes: 32 << 10,
    l2_bytes: 512 << 10,
    l3_bytes: 8 << 20,
    page_bytes: 4096,
    critical_stride: 2048,
    cores: 8,
};

const AVX512: Host = Host {
    register_bytes: 64,
    has_spare_registers: true,
    gemm_tiles: &[
        GemmTile { mr: 6, vectors: 4, time: 1.0 },
        GemmTile { mr: 8, vectors: 3, time: 1.01 },
        GemmTile { mr: 12, vectors: 2, time: 1.06 },
        GemmTile { mr: 12, vectors: 1, time: 1.25 },
    ],
    ..AVX2
};

/// So few rows take less time as dot products than their other operand takes to transpose.
const FEW_ROWS: i64 = 4;

/// The lanes of a nest's vectors: one AVX-512 register of f32, or two of AVX2.
pub(crate) const LANES: i64 = 16;

/// Lanes that lie within this many vectors are loaded whole and shuffled, not gathered.
pub(crate) const MAX_SHUFFLED_VECTORS: i64 = 4;

/// The longest table of 32-bit elements that is indexed in registers, not gathered from.
pub(crate) const LONGEST_TABLE: i64 = 3 * LANES;

#[deny(clippy::wildcard_enum_match_arm)]
pub(super) fn described(level: CpuLevel) -> Option<Host> {
    match level {
        CpuLevel::Avx2 => Some(AVX2),
        CpuLevel::Avx2Vnni => Some(Host { dot: IntegerDot::Bytes, ..AVX2 }),
        CpuLevel::Avx512 => Some(AVX512),
        CpuLevel::Avx512Vnni => Some(Host { dot: IntegerDot::Bytes, ..AVX512 }),
        _ => None,
    }
}

pub(super) fn machine(host: Host) -> MachineModel {
    MachineModel {
        vector_lanes: LANES,
        fusion: FusionModel {
            launch_bytes: 256e3,
            bytes_per_instruction: 0.25,
            bytes_per_repeat: 0.25,
            cache_bytes: 4e6,
            workers: host.cores as f64,
            max_tasks: 64,
            grain: 16384,
            tile: 7680,
            least_tile: 7680,
            brief_task_bytes: 0.0,
            // Accumulators that spill stay in the first-level cache.
            max_reductions: usize::MAX,
            has_row_partials: false,
            group_tasks: None,
            long_rows: None,
            row_period: 1,
            scans_on_one_thread: true,
        },
        // The micro-kernel reads its left operand an element at a time, so work on that is slow.
        matmul: MatmulSupport {
            depthwise: true,
            gemv: true,
            few_rows: FEW_ROWS,
            converts_lhs: false,
            integers: Some(host.dot),
        },
        repeats: RepeatLimits {
            tile_elements: 1 << 19,
            tile_rows: 128,
            has_strands: true,
            step_work: 32e3,
        },
        transpose: TransposeTile { side: 32, padding: 0, deinterleaves: &[4, 4, 2] },
        size_classes: SizeLimits {
            // A bound on a scan's state gained nothing here.
            states: &[],
            rows: &[LONGEST_TABLE],
            results: &[],
            tile_side: 1,
            half_lanes: None,
            few_rows: Some(FEW_ROWS),
        },
        backend: Backend::Host(host),
    }
}
