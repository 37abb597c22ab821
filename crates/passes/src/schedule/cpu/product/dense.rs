//! A matrix product or a convolution. The left factor is read where it lies, so a convolution
//! copies no windows.

use gradfuse_ir::kernel::{Register, Statement};
use gradfuse_ir::{Comparison, CpuLevel, Dim, Index};
use itertools::{Itertools, chain};

use super::blocks::Blocks;
use super::epilogue::Epilogue;
use super::multiply::{Lookahead, Multiply, Sums};
use super::task_for_each;
use super::tile::Tile;
use crate::fuse::Fused;
use crate::loops::{Context, Product, points_of, position_in, substituted};
use crate::schedule::Scheduled;
use crate::schedule::frame::Frame;

/// The most terms that registers sum in one go. Rounding errors grow with this, and so does the
/// part of a panel that has to stay in cache.
const MAX_TERMS: i64 = 1280;

/// What a task may keep of the right factor in the second-level cache, while it fetches as much.
pub(super) const CACHED_BYTES: i64 = 256 << 10;

/// Rows are divided until there are this many tasks, within the two bounds that follow.
const WANTED_TASKS: i64 = 16;

/// Fewer tiles in a task would end before the next panels have arrived.
const LEAST_TILES: i64 = 9;
const MOST_TILES: i64 = 48;

/// Between turns, the sums of at most this many columns wait on the stack.
const WAITING_COLUMNS: i64 = 128;

/// Tiles run on from one line of an image to the next if lines are shorter than this.
const SHORT_LINE: i64 = 64;

/// The rows of such tiles each need an address register.
const MOST_SCATTERED_ROWS: i64 = 8;

struct Dense {
    /// The loops that only choose a task.
    batch: Vec<Index>,
    /// The rows around those that are tiled.
    lines: Vec<Index>,
    multiply: Multiply,
    right_is_packed: bool,
    panels: Blocks,
    /// The tiles, of all lines, and the panels that one task takes.
    task_tiles: Blocks,
    task_panels: Blocks,
    epilogue: Epilogue,
}

pub(super) fn schedule(
    fused: &mut Fused,
    product: Product,
    context: &mut Context,
    level: CpuLevel,
) -> Scheduled {
    let dense = Dense::new(product, context, level);
    let digits = chain(&dense.batch, [&dense.task_tiles.index, &dense.task_panels.index]);
    task_for_each(digits.cloned().collect(), fused, context, |frame| dense.emit_task(frame))
}

/// Runs short lines of rows as one loop, so that tiles are not cut short. Tells whether it did.
fn join_short_lines(product: &mut Product, context: &mut Context) -> bool {
    let before = product.rows.len();
    while let [_, .., inner] = &product.rows[..]
        && inner.extent.as_constant().is_some_and(|length| length < SHORT_LINE)
    {
        product.join_last(|product| &mut product.rows, context);
    }
    product.rows.len() < before
}

fn waiting_panels(tile: Tile) -> i64 {
    WAITING_COLUMNS / tile.width()
}

impl Dense {
    fn new(mut product: Product, context: &mut Context, level: CpuLevel) -> Self {
        let mut tile = Tile::of(&product, level);
        product.join(|product| &mut product.terms, context);
        if join_short_lines(&mut product, context) {
            tile.rows = tile.rows.min(MOST_SCATTERED_ROWS);
        }
        let [row, column, term] = [&mut product.rows, &mut product.columns, &mut product.terms]
            .map(|loops| loops.pop().unwrap_or_else(|| context.index(1.into())));
        let tile = tile.within(&row);
        let tiles = Blocks::of_size(&row.extent, tile.rows, context);
        let panels = Blocks::of_size(&column.extent, tile.width(), context);

        let inner = Blocks::even(&term.extent, MAX_TERMS, context);
        let room = Dim::from(MAX_TERMS).floor_div(inner.size.greatest(1)).greatest(1);
        let outer = Blocks::even(&points_of(&product.terms), room, context);
        let turn_bytes = &inner.size * &outer.size * (tile.width() * product.dtype.size() as i64);
        let mut cached = Dim::from(CACHED_BYTES).floor_div(turn_bytes.greatest(1)).greatest(1);
        if !(inner.count() * outer.count()).is(1) {
            cached = cached.least(waiting_panels(tile));
        }
        let task_panels = Blocks::even(panels.count(), cached, context);

        let batch = [&product.batch[..], &product.columns].concat();
        let others = points_of(&batch) * task_panels.count();
        let all_tiles = points_of(&product.rows) * tiles.count();
        let share =
            all_tiles.ceil_div(Dim::from(WANTED_TASKS).ceil_div(others.greatest(1)).greatest(1));
        let task_tiles =
            Blocks::even(&all_tiles, share.least(MOST_TILES).greatest(LEAST_TILES), context);

        let epilogue = Epilogue::new(&mut product, [(&row, &tiles), (&column, &panels)], context);
        let Product { rows: lines, terms, left, mut right, right_is_packed, dtype, .. } = product;
        right.map_dims(&|dim| dim.with_index(&column, &panels.start()));
        let turns = [outer, inner];
        let multiply = Multiply { dtype, tile, left, right, row, tiles, lines: terms, term, turns };
        Self { batch, lines, multiply, right_is_packed, panels, task_tiles, task_panels, epilogue }
    }

    fn turn_count(&self) -> Dim {
        self.multiply.turns.iter().map(Blocks::count).product()
    }

    /// With several turns, the sums of all tiles and panels of a task wait on the stack.
    fn emit_task(&self, frame: &mut Frame) {
        let Multiply { tile, tiles, turns, .. } = &self.multiply;
        let has_turns = !self.turn_count().is(1);
        let waiting = self.task_panels.size.as_constant().unwrap_or(waiting_panels(*tile));
        let sums = self.epilogue.prepare(frame, if has_turns { MOST_TILES * waiting } else { 1 });
        let [zero, count, last] =
            [0.into(), self.turn_count(), self.turn_count() - 1].map(|it| frame.dim(&it));
        let turn = frame.code.open_loop(zero, count, 1);
        frame.bind_digits(&turns.each_ref().map(|it| it.index.clone()), turn);
        let [is_first, is_last] =
            [zero, last].map(|it| frame.code.compare(Comparison::Eq, turn, it));

        let (own, position) = self.task_tiles.open_block(frame);
        frame.bind_digits(&chain(&self.lines, [&tiles.index]).cloned().collect_vec(), position);
        let next_rows = self.next_rows(frame);
        let (own_panel, panel) = self.task_panels.open_block(frame);
        frame.bind(&self.panels.index, panel);
        let ahead = [self.next_panel(frame, own, is_last), next_rows];
        let slot = frame.code.index(if has_turns { tile.rows * tile.width() } else { 0 });
        let waiting = frame.code.index(waiting);
        let before = frame.code.multiply(own, waiting);
        let before = frame.code.add(before, own_panel);
        let origin = frame.code.multiply(before, slot);
        for vector in 0..tile.vectors {
            let column = frame.code.index(vector * tile.lanes);
            self.epilogue.prefetch(frame, column);
        }
        frame.code.push(Statement::Vacate);
        self.multiply.emit(frame, Sums { memory: sums, origin, is_first, ahead });
        frame.code.push(Statement::Vacate);
        frame.code.open_if(is_last);
        self.epilogue.emit(frame, sums, origin);
        (0..4).for_each(|_| frame.code.close());
    }

    /// The share that tile `own` fetches of what takes this panel's place: its next turn, or after
    /// the last a panel of the next task.
    fn next_panel(&self, frame: &mut Frame, own: Register, is_last: Register) -> Option<Lookahead> {
        if !self.right_is_packed || (self.turn_count() * self.task_panels.count()).is(1) {
            return None;
        }
        let Multiply { tile, right, turns: [outer, inner], .. } = &self.multiply;
        let (terms, turn_terms) = (&inner.points * &outer.points, outer.length() * inner.length());
        let panel = position_in(&self.batch) * self.panels.count() + &self.panels.index;
        let next_turn =
            &panel * &terms + outer.start() * &inner.points + inner.start() + &turn_terms;
        let next_task = (panel + self.task_panels.length()) * terms;
        let pace = Dim::from(tile.width()).ceil_div(self.task_tiles.size.greatest(1));
        let [next_turn, next_task, share] =
            [next_turn * tile.width(), next_task * tile.width(), turn_terms * &pace]
                .map(|it| frame.dim(&it));
        let (next, skipped) =
            (frame.code.select(is_last, next_task, next_turn), frame.code.multiply(own, share));
        let start = frame.code.add(next, skipped);
        Some(Lookahead::new(frame, right.buffer, start, &pace))
    }

    /// What the next tile reads of the left factor and this one does not, if its rows leave no gaps.
    fn next_rows(&self, frame: &mut Frame) -> Option<Lookahead> {
        let Multiply { tile, left, row, tiles, lines, term, .. } = &self.multiply;
        let stride = left.index[0].stride_along(row)?.as_constant()?;
        let terms = (points_of(lines) * &term.extent).as_constant()?;
        let last_line = lines.iter().map(|it| (it.clone(), &it.extent - 1));
        let next = [(row.clone(), tiles.start() + tile.rows), (term.clone(), 0.into())];
        let next = substituted(&left.index[0], &chain(last_line, next).collect_vec());
        let pace =
            Dim::from(tile.rows * stride).ceil_div(self.task_panels.size.greatest(1) * terms);
        let is_dense = self.turn_count().is(1) && (1..=terms).contains(&stride);
        let start = is_dense.then(|| frame.dim(&next))?;
        Some(Lookahead::new(frame, left.buffer, start, &pace))
    }
}
