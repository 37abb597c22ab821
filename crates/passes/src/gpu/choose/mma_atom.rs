//! Chooses a GEMM's MMA atom, and the tiles in shared memory that feed it.
//!
//! ```text
//! f16 or bf16, from sm_80 on      `ldmatrix` and `mma.m16n8k16`, from swizzled tiles
//! f32 there, on request           `mma.m16n8k8` in TF32
//! all else                        FMA on up to 8 x 8 sums for each thread, from padded tiles
//! ```

use gradfuse_ir::DType;
use gradfuse_ir::kernel::VectorType;

use crate::gpu::alignment::vector_lanes;
use crate::gpu::schedule::{
    BlockTile, Fma, MmaAtom, Operand, SharedLayout, SharedTile, TensorCore,
};
use crate::loop_ir::{Context, Matmul};
use crate::target::Gpu;
use crate::target::gpu::{FRAGMENT_SIDE, WARP};

/// The K of one iteration by FMA: a sector of f32. With more, a transposing store could not avoid
/// bank conflicts.
const FMA_K: u32 = 8;

/// The vectors in a line of a tile for tensor cores, where loads are wide.
const STEP_VECTORS: u32 = 4;

/// More loads of one operand in one iteration would take too many registers for their addresses.
const MOST_LOADS: u32 = 8;

/// The dtype in which both operands go to tensor cores, if they do.
pub(super) fn tensor_core_dtype(matmul: &Matmul, context: &Context, gpu: &Gpu) -> Option<DType> {
    let [lhs, rhs] = [&matmul.lhs, &matmul.rhs].map(|it| context.buffer(it.buffer).dtype);
    let is_half = matches!(lhs, DType::F16 | DType::BF16) && lhs == rhs;
    let dtype = if is_half { Some(lhs) } else { gpu.allows_tf32.then_some(DType::F32) };
    dtype.filter(|_| gpu.has_tensor_cores && matmul.dtype == DType::F32)
}

/// For sums of `dtype`, whose operands have the dtype `on_cores` if they go to tensor cores.
pub(super) fn choose(
    tile: BlockTile,
    dtype: DType,
    on_cores: Option<DType>,
    operands: &[Operand; 2],
    gpu: &Gpu,
) -> MmaAtom {
    match on_cores {
        Some(dtype) => {
            let [m, n] = tile.sides().map(|side| (side / (2 * TensorCore::SIDE)).max(2));
            // With more warps, a thread's share of the smaller tile would be less than a vector.
            let are_wide = operands.iter().all(|it| it.lanes >= vector_lanes(dtype));
            let to_feed = tile.m.min(tile.n) * STEP_VECTORS / WARP;
            let warps = if are_wide { gpu.gemm_warps.min(to_feed) } else { gpu.gemm_warps };
            MmaAtom::TensorCore(TensorCore { dtype, warp_grid: [m.min(warps / n), n] })
        }
        None => {
            let lanes = vector_lanes(dtype).min(4);
            // Eight threads side by side cover the banks.
            let thread_grid = [(tile.m / 4).min(16), (tile.n / (2 * lanes)).max(8)];
            MmaAtom::Fma(Fma { vector: VectorType { dtype, lanes }, thread_grid })
        }
    }
}

/// The K of one iteration.
pub(super) fn step(atom: &MmaAtom, tile: BlockTile, [lhs, rhs]: &[Operand; 2]) -> u32 {
    let MmaAtom::TensorCore(core) = atom else { return FMA_K };
    let loads_for_each_k = (tile.m / lhs.lanes).max(tile.n / rhs.lanes);
    let is_roomy = 2 * core.k() * loads_for_each_k <= MOST_LOADS * atom.threads();
    if is_roomy { 2 * core.k() } else { core.k() }
}

/// The left operand's tile, and the right one's after it.
pub(super) fn shared_tiles(
    atom: &MmaAtom,
    tile: BlockTile,
    k: u32,
    [lhs, rhs]: &[Operand; 2],
) -> [SharedTile; 2] {
    let dtype = atom.dtype();
    let layout = |&Operand { is_k_major, .. }: &Operand| match atom {
        MmaAtom::Fma(_) => SharedLayout::Padded(if is_k_major { vector_lanes(dtype) } else { 0 }),
        // A warp's plain load takes eight lines at each of four k.
        MmaAtom::TensorCore(_) if dtype == DType::F32 && !is_k_major => {
            SharedLayout::Padded(FRAGMENT_SIDE as u32)
        }
        MmaAtom::TensorCore(_) => SharedLayout::Swizzled { is_k_major },
    };
    let left = SharedTile { dtype, start: 0, lines: tile.m, k, layout: layout(lhs) };
    [left, SharedTile { dtype, start: left.end(), lines: tile.n, k, layout: layout(rhs) }]
}
