//! Chooses a GEMM's MMA atom, and the tiles in shared memory that feed it.
//!
//! ```text
//! f16 or bf16, from sm_80 on      `ldmatrix` and `mma.m16n8k16`, from swizzled tiles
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

/// The K of one iteration by FMA: a sector of f32. With more, a transposing store could not avoid
/// bank conflicts.
const FMA_K: u32 = 8;

/// More loads of one operand in one iteration would take too many registers for their addresses.
const MOST_LOADS: u32 = 8;

/// The dtype of both operands, if tensor cores take it.
pub(super) fn tensor_core_dtype(matmul: &Matmul, context: &Context, gpu: &Gpu) -> Option<DType> {
    let [lhs, rhs] = [&matmul.lhs, &matmul.rhs].map(|it| context.buffer(it.buffer).dtype);
    let is_half = matches!(lhs, DType::F16 | DType::BF16);
    (gpu.has_tensor_cores && is_half && lhs == rhs && matmul.dtype == DType::F32).then_some(lhs)
}

/// For sums of `dtype`, whose operands are `half` if they go to tensor cores.
pub(super) fn choose(tile: BlockTile, dtype: DType, half: Option<DType>, gpu: &Gpu) -> MmaAtom {
    match half {
        Some(dtype) => {
            let [m, n] = tile.sides().map(|side| (side / (2 * TensorCore::SIDE)).max(2));
            MmaAtom::TensorCore(TensorCore { dtype, warp_grid: [m.min(gpu.gemm_warps / n), n] })
        }
        None => {
            let lanes = vector_lanes(dtype).min(4);
            // Eight threads side by side cover the banks.
            let thread_grid = [(tile.m / 4).min(16), (tile.n / (2 * lanes)).max(8)];
            MmaAtom::Fma(Fma { vector: VectorType { dtype, lanes }, thread_grid })
        }
    }
}

/// The left operand's tile, and the right one's after it.
pub(super) fn shared_tiles(
    atom: &MmaAtom,
    tile: BlockTile,
    [lhs, rhs]: &[Operand; 2],
) -> [SharedTile; 2] {
    let shared_tile = |&Operand { is_k_major, .. }: &Operand, lines, start| match atom {
        MmaAtom::Fma(_) => {
            let padding = if is_k_major { vector_lanes(atom.dtype()) } else { 0 };
            SharedTile { start, lines, k: FMA_K, layout: SharedLayout::Padded(padding) }
        }
        MmaAtom::TensorCore(_) => {
            let loads_for_each_k = (tile.m / lhs.lanes).max(tile.n / rhs.lanes);
            let is_roomy = 2 * TensorCore::SIDE * loads_for_each_k <= MOST_LOADS * atom.threads();
            let k = if is_roomy { 2 * TensorCore::SIDE } else { TensorCore::SIDE };
            SharedTile { start, lines, k, layout: SharedLayout::Swizzled { is_k_major } }
        }
    };
    let left = shared_tile(lhs, tile.m, 0);
    [left, shared_tile(rhs, tile.n, left.end())]
}
