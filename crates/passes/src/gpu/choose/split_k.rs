//! Split-K, for long sums with few results, such as a weight's gradient. Several blocks each sum a
//! part of K, and a second launch adds those up in order.
//!
//! ```text
//! y[m, n] = f(sum over k)      partial[p, m, n] = sum over part p of k
//!                              y[m, n] = f(sum over p of partial[p, m, n])
//! ```

use gradfuse_ir::plan::Work;
use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, chain};

use super::gemm::{self, Problem};
use crate::gpu::schedule::{BlockTile, SplitKSum};
use crate::loop_ir::{Access, Context, Matmul, Role, Sink, Stmt, points_of, position_in};
use crate::target::Gpu;

/// K is cut into parts that are no shorter, and into no more parts.
const SHORTEST_PART: i64 = 256;
const MOST_PARTS: i64 = 128;

/// With no more tiles, an open K is split however short it seems.
const FEW_TILES: f64 = 16.0;

/// In a block of the second launch.
const THREADS: i64 = 128;

/// The second launch takes about as long as the loads of this many elements.
pub(super) const LAUNCH_LOADS: f64 = 2e6;

/// The number of parts, from the run's sizes, or 1 if the hints say that the tiles are many. It falls as
/// the tiles grow in number, so the partial sums take little more memory than the results.
pub(super) fn parts(problem: &Problem, tile: BlockTile, context: &Context, gpu: &Gpu) -> Dim {
    let (tiles, full) = (problem.tiles(tile), i64::from(gpu.multiprocessors));
    let to_fill = Dim::from(2 * full).floor_div(tiles.greatest(1)).least(MOST_PARTS);
    let parts = problem.k.floor_div(SHORTEST_PART).least(to_fill).greatest(1);
    // The hint for K may be far too short, and one long sum in a few blocks costs more than a launch.
    let are_few = tiles.as_constant().is_some() || context.hint(&tiles) <= FEW_TILES;
    let may_pay = are_few || context.hint(&parts) > 1.0;
    if may_pay && context.hint(&tiles) < full as f64 { parts } else { 1.into() }
}

/// What takes the place of the epilogue in the first launch: the store of one part's sum.
pub(super) fn partial(matmul: &Matmul, part: &Index, context: &mut Context) -> Stmt {
    let loops = chain!([part], &matmul.batch, &matmul.m, &matmul.n).cloned().collect_vec();
    let buffer = context.add_buffer(matmul.dtype, vec![points_of(&loops)], Role::Temporary);
    let sink = Sink::Store(Access::new(buffer, vec![position_in(&loops)]));
    Stmt::copy(matmul.sum.clone(), sink, &matmul.provenance, context)
}

pub(super) fn second_launch(
    matmul: &Matmul,
    part: &Index,
    partial: &Stmt,
    context: &mut Context,
) -> SplitKSum {
    let epilogue = gemm::epilogue(matmul, matmul.epilogue.clone(), context);
    let digits = [&matmul.batch[..], &epilogue.m.digits, &epilogue.n.digits].concat();
    let (results, lanes) = (points_of(&digits), i64::from(epilogue.lanes));
    let thread = context.index(THREADS.into());
    let block = context.index(results.ceil_div(THREADS * lanes));
    let first = (Dim::from(&block) * THREADS + &thread) * lanes;
    let bytes = (&part.extent + 1) * &results * matmul.dtype.size() as i64;
    SplitKSum {
        grid: gemm::grid(vec![block], thread, 1, context),
        partials: partial.sink.target().expect("it is a store").buffer,
        digits,
        first,
        epilogue,
        work: Work { flops: results * &part.extent, bytes },
    }
}
