//! Takes a GEMM's choices from a user's file, and refuses those that no kernel could have.

use gradfuse_ir::{DType, Result, ensure};
use itertools::Itertools;

use super::gemm::{self, Tiling};
use super::{copy_atom, occupancy};
use crate::GemmTuning;
use crate::gpu::schedule::BlockTile;
use crate::target::Gpu;

pub(super) fn tile(tuning: &GemmTuning, dtype: DType, gpu: &Gpu) -> Result<BlockTile> {
    let sides = gemm::sides(dtype, gpu);
    for (key, side) in [("tile_m", tuning.tile_m), ("tile_n", tuning.tile_n)] {
        let listed = sides.iter().rev().format(", ");
        ensure!(
            sides.contains(&side),
            "`{key}` must be one of {listed} for sums of {dtype}, got {side}"
        );
    }
    Ok(BlockTile { m: tuning.tile_m, n: tuning.tile_n })
}

pub(super) fn stages(
    &GemmTuning { stages, .. }: &GemmTuning,
    tiling: &Tiling,
    gpu: &Gpu,
) -> Result<u32> {
    let most = copy_atom::most_stages(tiling, gpu);
    let cause = match tiling.copies.iter().all(|copy| copy.is_async) {
        true => {
            format!("{} KiB of shared memory hold no more of these tiles", gpu.shared_bytes >> 10)
        }
        false => "an operand passes through registers, and not by `cp.async`".into(),
    };
    ensure!(stages >= 2, "`stages` must be at least 2, got {stages}");
    ensure!(stages <= most, "`stages` must be at most {most}, got {stages}: {cause}");
    Ok(stages)
}

/// A count that only makes the kernel spill is allowed, since that may still be faster.
pub(super) fn blocks(tuning: &GemmTuning, tiling: &Tiling, gpu: &Gpu) -> Result<u32> {
    let (blocks, threads) = (tuning.blocks_per_sm, tiling.atom.threads());
    let most = gpu.registers / (threads * occupancy::least_registers(tiling));
    ensure!(blocks >= 1, "`blocks_per_sm` must be at least 1, got 0");
    ensure!(
        blocks <= most,
        "`blocks_per_sm` must be at most {most}, got {blocks}: \
         an SM's registers hold the sums of no more of these tiles"
    );
    Ok(blocks)
}
