//! A blocked GEMM, after Goto and BLIS, for matrix products and convolutions.
//!
//! ```text
//! for m, n, k { c[m, n] += a[m, k] * b[k, n] }
//!
//! parallel M by MC, N by NC {              // a task; its KC x NC of `b` stay in the L2 cache
//!   for K by KC {
//!     for m in the task's MC by MR {       // its MR x KC of `a` serve every panel
//!       for n in the task's NC by NR {
//!         sums[MR, NR] += a[m.., K..] * b[K.., n..]      // the micro-kernel, in registers
//!         after the last K: the epilogue on `sums`
//! } } } }
//! ```
//!
//! `pack/` has copied `b` into panels of NR columns, unless it could be read as it was. Unlike in
//! BLIS, `a` is read where it lies, so a convolution copies no windows.

use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, chain};

use super::{epilogue, micro_tile};
use crate::host::pack::PANELS;
use crate::host::schedule::{Gemm, MicroKernel, PanelPrefetch, Tiling};
use crate::loop_ir::{Context, Matmul, points_of, position_in, substituted};
use crate::target::Host;

/// The most terms that registers sum in one go. Rounding errors grow with this, and so does the
/// part of a panel that has to stay in cache.
const MAX_KC: i64 = 1280;

/// MC in tiles. With fewer than enough, a task ends before the next panels have arrived.
const LEAST_TILES: i64 = 4;
const ENOUGH_TILES: i64 = 9;
const MOST_TILES: i64 = 48;

/// The fewest multiplications that are worth a task.
const TASK_WORK: i64 = 400_000;

/// Fewer rows take as long as this many, since they wait for the right operand. A lone tile, for which
/// that is not in cache, takes twice as long.
const MEMORY_BOUND_ROWS: i64 = 6;

/// The bound of NC where K has several blocks, between which the sums wait on the stack.
const WAITING_COLUMNS: i64 = 128;

/// Tiles run on from one line of an image to the next if lines are shorter than this.
const SHORT_LINE: i64 = 64;

pub(super) fn choose(
    mut matmul: Matmul,
    most_tasks: i64,
    context: &mut Context,
    host: &Host,
) -> Gemm {
    let mut tile = micro_tile(&matmul, host);
    matmul.collapse(|matmul| &mut matmul.k, context);
    if collapse_short_lines(&mut matmul, context) {
        tile.mr = tile.mr.min(host.address_registers);
    }
    let (terms, group) = (points_of(&matmul.k), matmul.group);
    let [m, n, k] = [&mut matmul.m, &mut matmul.n, &mut matmul.k]
        .map(|loops| loops.pop().unwrap_or_else(|| context.index(1.into())));
    let tile = tile.within(&m);
    let tiles = Tiling::of_size(&m.extent, tile.mr, context);
    let panels = Tiling::of_size(&n.extent, tile.nr(), context);

    // KC: as much of K as the bound allows, from its innermost loop outwards.
    let inner = Tiling::even(&k.extent, MAX_KC, context);
    let room = Dim::from(MAX_KC).floor_div(inner.size.greatest(1)).greatest(1);
    let outer = Tiling::even(&points_of(&matmul.k), room, context);
    let has_k_blocks = !(inner.count() * outer.count()).is(1);

    // NC: the panels that fill half of the L2 cache, while a task fetches as many more.
    let panel_bytes = &inner.size * &outer.size * (tile.nr() * matmul.dtype.size() as i64);
    let cached = Dim::from(host.l2_bytes / 2).floor_div(panel_bytes.greatest(1)).greatest(1);
    let most_waiting = WAITING_COLUMNS / tile.nr();
    let cached = if has_k_blocks { cached.least(most_waiting) } else { cached };
    // N is divided further where M is too short for the tasks that are wanted, and then M is.
    let batch = [&matmul.batch[..], &matmul.n].concat();
    let all_tiles = points_of(&matmul.m) * tiles.count();
    let rows = tile.mr.max(MEMORY_BOUND_ROWS * if all_tiles.is(1) { 2 } else { 1 });
    let wanted = (points_of(&batch) * &all_tiles * panels.count() * &inner.points * &outer.points)
        .floor_div(TASK_WORK / (rows * tile.nr()))
        .least(most_tasks)
        .ceil_div(points_of(&batch).greatest(1));
    let each = |points: &Dim, others: &Dim| {
        points.floor_div(wanted.ceil_div(others.greatest(1)).greatest(1))
    };
    let share = each(panels.count(), &all_tiles.floor_div(ENOUGH_TILES));
    let nc = Tiling::even(panels.count(), cached.least(share).greatest(1), context);
    let share = each(&all_tiles, nc.count()).least(MOST_TILES).greatest(LEAST_TILES);
    let mc = Tiling::even(&all_tiles, share, context);

    let epilogue = epilogue::take(&mut matmul, [(&m, &tiles), (&n, &panels)], context, host);
    let epilogue = epilogue::with_whole_tiles(epilogue, &terms, context);
    let is_narrow = matmul.rhs_has_seven_bits && group == 4;
    let Matmul { m: outer_m, k: outer_k, lhs, mut rhs, dtype, .. } = matmul;
    let is_packed = context.buffer(rhs.buffer).encoding == Some(PANELS);
    // A stream past the last column reads the last stream again.
    let (streams, width) = (if is_packed { tile.streams } else { 1 }, tile.nr() / tile.streams);
    let later_streams = (1..streams).map(|stream| {
        let stream =
            (Dim::from(&panels.index) * streams + stream).least(n.extent.ceil_div(width) - 1);
        rhs.flat().with_index(&n, &(stream * width))
    });
    let later_streams = later_streams.collect();
    rhs.substitute(&[(n, panels.start())]);
    let kc = [outer, inner];
    let micro_kernel = MicroKernel {
        dtype,
        group,
        is_narrow,
        tile,
        lhs,
        rhs,
        later_streams,
        m,
        tiles,
        outer_k,
        k,
        kc,
    };
    // One tile reads its panels in order, which the hardware follows.
    let has_next_panel =
        is_packed && !all_tiles.is(1) && !(micro_kernel.k_blocks() * nc.count()).is(1);
    Gemm {
        task: context.index((points_of(&batch) * mc.count() * nc.count()).greatest(1)),
        waiting: has_k_blocks.then(|| [MOST_TILES, nc.size.as_constant().unwrap_or(most_waiting)]),
        rhs_prefetch: has_next_panel.then(|| next_panel(&micro_kernel, &batch, &panels, &mc, &nc)),
        lhs_prefetch: next_rows(&micro_kernel, &nc),
        batch,
        outer_m,
        panels,
        mc,
        nc,
        micro_kernel,
        epilogue,
    }
}

/// Runs short lines of M as one loop, so that tiles are not cut short. Tells whether it did. The
/// rows of a tile then each need an address register.
fn collapse_short_lines(matmul: &mut Matmul, context: &mut Context) -> bool {
    let before = matmul.m.len();
    while let [_, .., inner] = &matmul.m[..]
        && inner.extent.as_constant().is_some_and(|length| length < SHORT_LINE)
    {
        matmul.collapse_last(|matmul| &mut matmul.m, context);
    }
    matmul.m.len() < before
}

fn next_panel(
    MicroKernel { tile, group, kc: [outer, inner], .. }: &MicroKernel,
    batch: &[Index],
    panels: &Tiling,
    mc: &Tiling,
    nc: &Tiling,
) -> PanelPrefetch {
    let (all_k, kc) = (&inner.points * &outer.points, outer.length() * inner.length());
    let panel = position_in(batch) * panels.count() + &panels.index;
    let next_block = &panel * &all_k + outer.start() * &inner.points + inner.start() + &kc;
    let row = tile.nr() * group;
    let pace = Dim::from(row).ceil_div(mc.size.greatest(1));
    PanelPrefetch {
        next_block: next_block * row,
        next_task: (panel + nc.length()) * all_k * row,
        share: kc * &pace,
        pace,
    }
}

/// What the next tile reads of the left operand and this one does not, if its rows leave no gaps.
fn next_rows(micro_kernel: &MicroKernel, nc: &Tiling) -> Option<(Dim, Dim)> {
    let MicroKernel { tile, group, lhs, m, tiles, outer_k, k, .. } = micro_kernel;
    let stride = lhs.flat().stride_along(m)?.as_constant()?;
    let all_k = (points_of(outer_k) * &k.extent).as_constant()?;
    let last_line = outer_k.iter().map(|it| (it.clone(), &it.extent - 1));
    let next = [(m.clone(), tiles.start() + tile.mr), (k.clone(), 0.into())];
    let start = substituted(lhs.flat(), &chain(last_line, next).collect_vec());
    let pace = Dim::from(tile.mr * stride).ceil_div(nc.size.greatest(1) * all_k);
    (micro_kernel.k_blocks().is(1) && (1..=all_k * group).contains(&stride))
        .then_some((start, pace))
}
