//! A block-tiled GEMM with a software pipeline, for matmul, convolution and their gradients.
//!
//! ```text
//! for m, n, k { c[m, n] += a[m, k] * b[k, n] }
//!
//! a block for each tile of M x N {
//!   for K by 8, 16 or 32 {
//!     start to copy later tiles of `a` and `b` from global memory    // the copy atoms
//!     sums += the product of the present tiles in shared memory      // the MMA atom
//!     finish the copy of the next tiles, beside those; barrier
//!   }
//!   pass the sums through shared memory to the epilogue
//! }
//! ```
//!
//! A convolution differs from a matmul only in the offsets and guards of those loads.

use gradfuse_ir::{DType, Dim, Index, Result};
use itertools::{Itertools, chain, iproduct};

use super::operand::{self, fused_axis};
use super::registers::most_points;
use super::vectorize::{proved_lanes, widest_lanes};
use super::{copy_atom, mma_atom, occupancy, split_k, tuned};
use crate::GemmTuning;
use crate::gpu::alignment::vector_lanes;
use crate::gpu::schedule::{BlockTile, CopyAtom, Epilogue, Gemm, Grid, MmaAtom, SharedTile};
use crate::loop_ir::{Context, Matmul, Nest, Stmt, points_of};
use crate::target::Gpu;

/// The lengths of a matmul's axes.
pub(super) struct Problem {
    batch: Dim,
    m: Dim,
    pub n: Dim,
    pub k: Dim,
}

/// A block's tile, and the choices that follow from it.
pub(super) struct Tiling {
    pub tile: BlockTile,
    pub atom: MmaAtom,
    pub shared_tiles: [SharedTile; 2],
    pub copies: [CopyAtom; 2],
}

pub(super) fn choose(
    matmul: &Matmul,
    context: &mut Context,
    gpu: &Gpu,
    tuning: Option<&GemmTuning>,
) -> Result<Gemm> {
    let [batch, m, n, k] = [&matmul.batch, &matmul.m, &matmul.n, &matmul.k].map(|it| points_of(it));
    let (problem, dtype) = (Problem { batch, m, n, k }, matmul.dtype);
    let on_cores = mma_atom::tensor_core_dtype(matmul, context, gpu);
    let load_cost = if on_cores.is_some() { gpu.mma_per_load } else { gpu.fma_per_load };
    let operands = operand::choose_both(matmul, context);
    let tiling = |tile, step: Option<u32>| {
        let atom = mma_atom::choose(tile, dtype, on_cores, &operands, gpu);
        let step = step.unwrap_or_else(|| mma_atom::step(&atom, tile, &operands));
        let shared_tiles = mma_atom::shared_tiles(&atom, tile, step, &operands);
        let copies = [0, 1].map(|side| {
            copy_atom::choose(&operands[side], shared_tiles[side], &atom, context, gpu)
        });
        Tiling { tile, atom, shared_tiles, copies }
    };
    let fits =
        |tile| occupancy::fits(matmul, &problem, &tiling(tile, None), &operands, context, gpu);
    // Tensor cores are too fast for one block to keep busy, so they take a smaller tile instead.
    let is_allowed = |tile| on_cores.is_none() || fits(tile);
    let best = tiling(problem.best_tile(dtype, load_cost, is_allowed, context, gpu), None);
    // These decide the order of the sum, so they do not follow a tuned tile.
    let (parts, step) = (split_k::parts(&problem, best.tile, context, gpu), best.shared_tiles[0].k);
    let (stages, min_blocks, Tiling { tile, atom, shared_tiles, copies }) = match tuning {
        Some(tuning) => {
            let tiling = tiling(tuned::tile(tuning, dtype, gpu)?, Some(step));
            (tuned::stages(tuning, &tiling, gpu)?, tuned::blocks(tuning, &tiling, gpu)?, tiling)
        }
        None => {
            let stages = copy_atom::most_stages(&best, gpu).min(gpu.gemm_stages);
            (stages, if fits(best.tile) { gpu.gemm_blocks } else { 1 }, best)
        }
    };

    let part = context.index(parts);
    let partial = (!part.extent.is(1)).then(|| split_k::partial(matmul, &part, context));
    let thread = context.index(i64::from(atom.threads()).into());
    let stmts = partial.as_ref().map_or_else(|| matmul.epilogue.clone(), |it| vec![it.clone()]);
    let epilogue = epilogue(matmul, stmts, context);

    let tiles = problem.tile_counts(tile).map(|count| context.index(count));
    // Blocks that run together then share the tiles of the larger operand, in the cache.
    let by_count =
        |a: &&Index, b: &&Index| context.hint(&b.extent).total_cmp(&context.hint(&a.extent));
    let digits =
        chain!([&part], &matmul.batch, tiles.iter().sorted_by(by_count)).cloned().collect();
    let grid = grid(digits, thread, min_blocks, context);
    let split_k = partial.map(|partial| split_k::second_launch(matmul, &part, &partial, context));
    let k = problem.k;
    Ok(Gemm {
        grid,
        tile,
        tiles,
        k,
        part,
        dtype,
        atom,
        operands,
        shared_tiles,
        copies,
        stages,
        epilogue,
        split_k,
    })
}

/// The choices for each side of a tile. A thread's sums must fit in 64 registers.
pub(super) fn sides(dtype: DType, gpu: &Gpu) -> &[u32] {
    &gpu.gemm_sides[usize::from(dtype.size() > 4)..]
}

pub(super) fn grid(
    digits: Vec<Index>,
    thread: Index,
    min_blocks: u32,
    context: &mut Context,
) -> Grid {
    let threads = thread.extent.as_constant().expect("a block has a fixed size") as u32;
    Grid {
        task: context.index(points_of(&digits).greatest(1)),
        digits,
        threads,
        thread,
        min_blocks,
    }
}

pub(super) fn epilogue(matmul: &Matmul, stmts: Vec<Stmt>, context: &mut Context) -> Epilogue {
    let dims = stmts.iter().flat_map(|stmt| stmt.dims(context)).collect_vec();
    let mut values = Vec::new();
    let [m, n] = [&matmul.m, &matmul.n].map(|loops| fused_axis(loops, &dims, &mut values, context));
    let mut nest = Nest { loops: vec![n.last().clone()], stmts };
    nest.substitute(&values);
    let widest = widest_lanes(&nest, context, |_| false).min(vector_lanes(matmul.dtype));
    let widest = widest.min(most_points(&nest, context, |_| false));
    Epilogue { m, n, lanes: proved_lanes(&nest, widest), nest, sum: matmul.sum.buffer }
}

impl Problem {
    /// The cheapest allowed tile for sums of `dtype`, of those that give each SM a block if any does.
    /// A load takes `load_cost` multiplications.
    fn best_tile(
        &self,
        dtype: DType,
        load_cost: f64,
        is_allowed: impl Fn(BlockTile) -> bool,
        context: &Context,
        gpu: &Gpu,
    ) -> BlockTile {
        let sides = sides(dtype, gpu).iter().copied();
        let full = f64::from(gpu.multiprocessors);
        let cost = |tile: BlockTile| {
            let [m, n] = tile.sides().map(f64::from);
            let parts = context.hint(&split_k::parts(self, tile, context, gpu));
            let blocks = context.hint(&self.tiles(tile)) * parts;
            let each_k = m * n + load_cost * (m + n);
            // The sums of a part are written, and read again.
            let (passes, launch) =
                if parts > 1.0 { (3.0, split_k::LAUNCH_LOADS) } else { (1.0, 0.0) };
            let each_block = context.hint(&self.k) / parts * each_k + passes * load_cost * m * n;
            (blocks < full, blocks.max(full) * each_block + launch * load_cost)
        };
        let tiles = iproduct!(sides.clone(), sides).map(|(m, n)| BlockTile { m, n });
        let costed = tiles.map(|tile| (cost(tile), tile));
        let by_cost = costed.sorted_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        by_cost
            .map(|(_, tile)| tile)
            .find(|&tile| is_allowed(tile))
            .expect("the smallest tile leaves a thread all registers")
    }

    /// The tiles along M, and along N.
    fn tile_counts(&self, tile: BlockTile) -> [Dim; 2] {
        [self.m.ceil_div(i64::from(tile.m)), self.n.ceil_div(i64::from(tile.n))]
    }

    pub fn tiles(&self, tile: BlockTile) -> Dim {
        self.tile_counts(tile).iter().product::<Dim>() * &self.batch
    }
}
