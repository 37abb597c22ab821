//! Spreads the loops of a step over a grid of threads.
//!
//! ```text
//! CTC, 200 states:      1 x 256 threads      a CRF, 32 x 32 transitions:      32 x 8 threads, 4 slots each
//! ```

use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, iproduct};

use crate::gpu::schedule::step::{Axes, INNER, OUTER, StepStmt, ThreadGrid};
use crate::loop_ir::{Context, Nest, Sink, Stmt};
use crate::target::Gpu;
use crate::target::gpu::WARP;

/// The most points of a statement for one thread. They are unrolled.
const MAX_SLOTS: usize = 16;

/// The latency of a shuffle, and of a pass through shared memory, in instructions.
const SHUFFLE: u32 = 6;
const EXCHANGE: u32 = 20;

/// Each statement with its loops on the grid's axes, if all have a form that allows it.
pub(super) fn on_axes(nests: &[&Nest], context: &mut Context) -> Option<Vec<(Stmt, Axes)>> {
    let stmts = nests.iter().flat_map(|nest| nest.stmts.iter().map(|stmt| (stmt, &nest.loops[..])));
    let stmts = stmts.collect_vec();
    // The kept and the reduced loop of each reduction of a matrix. Others follow these if they can.
    let matrices = stmts.iter().filter_map(|&(stmt, loops)| match loops {
        [a, b] if stmt.reduces(a) => Some([&b.extent, &a.extent]),
        [a, b] if stmt.reduces(b) => Some([&a.extent, &b.extent]),
        _ => None,
    });
    let matrices = matrices.collect_vec();
    let has = |a: &Index, b: &Index| matrices.contains(&[&a.extent, &b.extent]);

    let mut shared: [Vec<Index>; 2] = Default::default();
    let placed = stmts.iter().map(|&(stmt, loops)| {
        let is_plain = matches!(stmt.sink, Sink::Store(_) | Sink::Reduce { .. });
        let own = match loops {
            _ if !is_plain || loops.iter().any(|it| it.extent.has_indices()) => return None,
            [] => [None, None],
            [a] if !stmt.reduces(a) && matrices.iter().any(|it| *it[OUTER] == a.extent) => {
                [Some(a), None]
            }
            [a] => [None, Some(a)],
            [a, b] => match (stmt.reduces(a), stmt.reduces(b)) {
                (true, true) => return None,
                (true, false) => [Some(b), Some(a)],
                (false, false) if has(b, a) && !has(a, b) => [Some(b), Some(a)],
                (false, _) => [Some(a), Some(b)],
            },
            _ => return None,
        };
        let mut stmt = stmt.clone();
        let axes = [OUTER, INNER].map(|axis| {
            let own = own[axis]?;
            if shared[axis].iter().all(|it| it.extent != own.extent) {
                shared[axis].push(context.index(own.extent.clone()));
            }
            let index = shared[axis].iter().find(|it| it.extent == own.extent)?;
            stmt.substitute(&[(own.clone(), Dim::from(index))]);
            Some(index.clone())
        });
        Some((stmt, axes))
    });
    placed.collect()
}

/// The grid with the shortest step, and of those the one with the fewest slots, and then threads. A large
/// block takes no longer than one warp, since its warps fill each other's stalls. A larger one would.
pub(super) fn best_grid(stmts: &[StepStmt], gpu: &Gpu) -> Option<ThreadGrid> {
    let widths = (0..=gpu.large_block.ilog2()).map(|bits| 1 << bits);
    let grids = iproduct!(widths.clone(), widths).map(|widths| ThreadGrid(widths.into()));
    let slots = |grid: ThreadGrid, axes: &Axes| {
        grid.slots_along(axes).map(u64::from).iter().product::<u64>()
    };
    let fits = |&grid: &ThreadGrid| {
        grid.threads() <= gpu.large_block
            && stmts.iter().all(|it| slots(grid, &it.axes) <= MAX_SLOTS as u64)
    };
    let time = |grid: ThreadGrid, it: &StepStmt| {
        let width = if it.is_reduction() { grid.0[INNER] } else { 1 };
        let combining = SHUFFLE * width.min(WARP).ilog2() + EXCHANGE * u32::from(width > WARP);
        u64::from(it.stmt.exprs.cost()) * slots(grid, &it.axes)
            + u64::from(combining) * slots(grid, &it.kept())
    };
    grids.filter(fits).min_by_key(|&grid| {
        let most_slots = stmts.iter().map(|it| slots(grid, &it.axes)).max();
        (
            stmts.iter().map(|it| time(grid, it)).sum::<u64>(),
            most_slots,
            grid.threads(),
            grid.0[OUTER],
        )
    })
}
