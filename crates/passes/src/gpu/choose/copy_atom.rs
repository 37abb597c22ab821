//! Chooses how a GEMM's operands reach shared memory, and the stages of its software pipeline.
//!
//! ```text
//! from sm_80 on, 4 to 16 bytes that stay as they are      `cp.async`, two iterations ahead
//! all else                                                through registers, one iteration ahead
//! ```

use gradfuse_ir::kernel::ASYNC_COPY_BYTES;

use super::gemm::Tiling;
use crate::gpu::alignment::vector_lanes;
use crate::gpu::schedule::{CopyAtom, MmaAtom, Operand, SharedTile};
use crate::loop_ir::Context;
use crate::target::Gpu;

pub(super) fn choose(
    operand: &Operand,
    tile: SharedTile,
    atom: &MmaAtom,
    context: &Context,
    gpu: &Gpu,
) -> CopyAtom {
    let (dtype, share) = (atom.dtype(), tile.lines * tile.k / atom.threads());
    let lanes = operand.lanes.min(vector_lanes(dtype)).min(share);
    let converts = context.buffer(operand.buffer).dtype != dtype;
    let transposes = lanes > 1 && operand.is_k_major != tile.is_k_major();
    let has_size = ASYNC_COPY_BYTES.contains(&(lanes * dtype.size() as u32));
    CopyAtom { lanes, is_async: gpu.has_async_copies && has_size && !converts && !transposes }
}

/// A copy through registers is stored in the iteration that loads it, so it can use only two.
pub(super) fn most_stages(Tiling { atom, shared_tiles, copies, .. }: &Tiling, gpu: &Gpu) -> u32 {
    let fitting = gpu.shared_bytes / (shared_tiles[1].end() as usize * atom.dtype().size());
    if copies.iter().all(|copy| copy.is_async) { fitting as u32 } else { 2 }
}
