//! A matrix product or a convolution. Each term multiplies a row of the right factor, in vectors,
//! by one element of the left factor for each row of the tile. The left factor is read where it
//! lies, so a convolution copies no windows.

use gradfuse_ir::kernel::{
    Expression, MemoryId, Register, Statement, StoreMode, Variable, VectorType,
};
use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{BinaryOp, Comparison, CpuLevel, Dim, Index};
use itertools::{Itertools, chain, iproduct, izip};

use super::blocks::Blocks;
use super::epilogue::Epilogue;
use super::tile::Tile;
use crate::fuse::Fused;
use crate::loops::{Context, Product, points_of, position_in, substituted};
use crate::schedule::Scheduled;
use crate::schedule::frame::Frame;

/// The most terms that registers sum in one go. Rounding errors grow with this, and so does the
/// part of a panel that has to stay in cache.
const MAX_TERMS: i64 = 1280;

/// What a task may keep of the right factor in the second-level cache, while it fetches as much.
const CACHED_BYTES: i64 = 256 << 10;

/// Rows are divided until there are this many tasks, within the two bounds that follow.
const WANTED_TASKS: i64 = 16;

/// Fewer tiles in a task would end before the next panels have arrived.
const LEAST_TILES: i64 = 9;
const MOST_TILES: i64 = 48;

/// Tiles run on from one line of an image to the next if lines are shorter than this.
const SHORT_LINE: i64 = 64;

/// The rows of such tiles each need an address register.
const MOST_SCATTERED_ROWS: i64 = 8;

struct Dense {
    product: Product,
    tile: Tile,
    row: Index,
    column: Index,
    term: Index,
    /// The tiles along `row`, and the panels along `column`.
    tiles: Blocks,
    panels: Blocks,
    /// The tiles, at all points of the other rows, and the panels that one task takes.
    task_tiles: Blocks,
    task_panels: Blocks,
    /// The points of the other terms, and of `term`, that registers sum in one go.
    turns: [Blocks; 2],
    epilogue: Epilogue,
}

pub(super) fn schedule(
    fused: &mut Fused,
    product: Product,
    context: &mut Context,
    level: CpuLevel,
) -> Scheduled {
    let dense = Dense::new(product, context, level);
    let Dense { product, task_tiles, task_panels, .. } = &dense;
    let blocks = [&task_tiles.index, &task_panels.index];
    let digits = chain!(&product.batch, &product.columns, blocks).cloned().collect_vec();
    fused.task = context.index(points_of(&digits).greatest(1));

    let mut frame = Frame::new(fused, context);
    let [task, tasks] = [Dim::from(&fused.task), points_of(&digits)].map(|dim| frame.dim(&dim));
    let has_work = frame.code.compare(Comparison::Lt, task, tasks);
    frame.code.open_if(has_work);
    frame.bind_digits(&digits, task);
    dense.emit_task(&mut frame);
    frame.code.close();
    frame.finish(1)
}

/// Runs short lines of rows as one loop, so that tiles are not cut short. Tells whether it did.
fn join_short_lines(product: &mut Product, context: &mut Context) -> bool {
    let before = product.rows.len();
    while let [.., outer, inner] = &product.rows[..]
        && inner.extent.as_constant().is_some_and(|length| length < SHORT_LINE)
    {
        let joined = context.index(&outer.extent * &inner.extent);
        let position = Dim::from(&joined);
        let digits = [position.floor_div(&inner.extent), position.modulo(&inner.extent)];
        let parts = product.rows.split_off(product.rows.len() - 2);
        product.substitute(&izip!(parts, digits).collect_vec());
        product.rows.push(joined);
    }
    product.rows.len() < before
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
        let terms = (&inner.points * &outer.points).as_constant().filter(|&it| it <= MAX_TERMS);
        let panel_bytes = terms.map(|terms| terms * tile.width() * product.dtype.size() as i64);
        let cached = panel_bytes.map_or(1, |bytes| (CACHED_BYTES / bytes.max(1)).max(1));
        let task_panels = Blocks::even(panels.count(), cached, context);

        let others = points_of(&product.batch) * points_of(&product.columns) * task_panels.count();
        let all_tiles = points_of(&product.rows) * tiles.count();
        let share =
            all_tiles.ceil_div(Dim::from(WANTED_TASKS).ceil_div(others.greatest(1)).greatest(1));
        let task_tiles =
            Blocks::even(&all_tiles, share.least(MOST_TILES).greatest(LEAST_TILES), context);

        let epilogue = Epilogue::new(&mut product, [(&row, &tiles), (&column, &panels)], context);
        let turns = [outer, inner];
        Self {
            product,
            tile,
            row,
            column,
            term,
            tiles,
            panels,
            task_tiles,
            task_panels,
            turns,
            epilogue,
        }
    }

    fn turn_count(&self) -> Dim {
        self.turns.iter().map(Blocks::count).product()
    }

    /// With several turns, a task has one panel, and the sums of all its tiles wait on the stack.
    fn emit_task(&self, frame: &mut Frame) {
        let has_turns = !self.turn_count().is(1);
        let sums = self.epilogue.prepare(frame, if has_turns { MOST_TILES } else { 1 });
        let [zero, turns, last] =
            [0.into(), self.turn_count(), self.turn_count() - 1].map(|it| frame.dim(&it));
        let turn = frame.code.open_loop(zero, turns, 1);
        frame.bind_digits(&self.turns.each_ref().map(|it| it.index.clone()), turn);
        let [is_first, is_last] =
            [zero, last].map(|it| frame.code.compare(Comparison::Eq, turn, it));
        let next_panels = self.next_panels(frame);

        let (own, tile) = self.task_tiles.open_block(frame);
        frame.bind_digits(
            &[&self.product.rows[..], std::slice::from_ref(&self.tiles.index)].concat(),
            tile,
        );
        let ahead = [next_panels, self.next_rows(frame)];
        let (_, panel) = self.task_panels.open_block(frame);
        frame.bind(&self.panels.index, panel);
        let slot = frame.code.index(if has_turns { self.tile.rows * self.tile.width() } else { 0 });
        let origin = frame.code.multiply(own, slot);
        for vector in 0..self.tile.vectors {
            let column = frame.code.index(vector * self.tile.lanes);
            self.epilogue.prefetch(frame, column);
        }
        frame.code.push(Statement::Vacate);
        self.emit_tile(frame, Sums { memory: sums, origin, is_first, ahead });
        frame.code.push(Statement::Vacate);
        frame.code.open_if(is_last);
        self.epilogue.emit(frame, sums, origin);
        (0..4).for_each(|_| frame.code.close());
    }

    /// Packed panels lie in the order of their use, so those of the next turn or task follow these.
    fn next_panels(&self, frame: &mut Frame) -> Option<Lookahead> {
        let has_next = !(self.turn_count() * self.task_panels.count()).is(1);
        if !(has_next && self.product.right_is_constant) {
            return None;
        }
        let [outer, inner] = &self.turns;
        let terms = &inner.points * &outer.points;
        let first =
            self.task_panels.start() * &terms + outer.start() * &inner.points + inner.start();
        let own = self.task_panels.length() * outer.length() * inner.length();
        let batch = chain(&self.product.batch, &self.product.columns).cloned().collect_vec();
        let before = position_in(&batch) * self.panels.count() * terms;
        let next = frame.dim(&((before + first + own) * self.tile.width()));
        let pace = Dim::from(self.tile.width()).ceil_div(self.task_tiles.size.greatest(1));
        Some(Lookahead {
            buffer: self.product.right.buffer,
            offset: frame.code.variable(next),
            pace: frame.dim(&pace),
        })
    }

    /// What the next tile reads of the left factor and this one does not, if its rows leave no gaps.
    fn next_rows(&self, frame: &mut Frame) -> Option<Lookahead> {
        let (left, [outer, inner]) = (&self.product.left, &self.turns);
        let stride = left.index[0].stride_along(&self.row)?.as_constant()?;
        let terms = (&inner.points * &outer.points).as_constant()?;
        if !(self.turn_count().is(1) && (1..=terms).contains(&stride)) {
            return None;
        }
        let last_line = self.product.terms.iter().map(|it| (it.clone(), &it.extent - 1));
        let next = [
            (self.row.clone(), self.tiles.start() + self.tile.rows),
            (self.term.clone(), 0.into()),
        ];
        let next = frame.dim(&substituted(&left.index[0], &chain(last_line, next).collect_vec()));
        let pace =
            Dim::from(self.tile.rows * stride).ceil_div(self.task_panels.size.greatest(1) * terms);
        Some(Lookahead {
            buffer: left.buffer,
            offset: frame.code.variable(next),
            pace: frame.dim(&pace),
        })
    }

    /// A tile that the rows cut short runs in halves, whose spare rows repeat the last one.
    fn emit_tile(&self, frame: &mut Frame, sums: Sums) {
        let [start, count, whole, last] =
            [self.tiles.start(), self.tiles.length(), self.tile.rows.into(), &self.row.extent - 1]
                .map(|dim| frame.dim(&dim));
        let rows_from = |frame: &mut Frame, start, rows: i64| {
            let numbers = (0..rows).map(|number| frame.code.index(number)).collect_vec();
            numbers.into_iter().map(|number| frame.code.add(start, number)).collect_vec()
        };
        let is_whole = frame.code.compare(Comparison::Eq, count, whole);
        frame.code.open_if(is_whole);
        let rows = rows_from(frame, start, self.tile.rows);
        self.emit_sums(frame, &rows, sums);
        frame.code.close();
        if self.tiles.are_whole() {
            return;
        }

        let half = (self.tile.rows + 1) / 2;
        let [zero, width] = [0, self.tile.width()].map(|it| frame.code.index(it));
        let left = frame.code.select(is_whole, zero, count);
        let done = frame.code.open_loop(zero, left, half as u32);
        let (start, skipped) = (frame.code.add(start, done), frame.code.multiply(done, width));
        let rows = rows_from(frame, start, half).into_iter();
        let rows = rows.map(|row| frame.code.binary(BinaryOp::Min, row, last)).collect_vec();
        let origin = frame.code.add(sums.origin, skipped);
        self.emit_sums(frame, &rows, Sums { origin, ..sums });
        frame.code.close();
    }

    fn emit_sums(&self, frame: &mut Frame, rows: &[Register], sums: Sums) {
        let ty = VectorType { dtype: self.product.dtype, lanes: self.tile.lanes as u32 };
        let zero = frame.code.constant(0.into(), ty.dtype);
        let zeros = frame.code.splat(zero, ty.lanes);
        let cells = iproduct!(rows, 0..self.tile.vectors);
        let cells = cells.map(|_| frame.code.variable(zeros)).collect_vec();

        let (_, outer) = self.turns[0].open_block(frame);
        frame.bind_digits(&self.product.terms, outer);
        let (_, term) = self.turns[1].open_block(frame);
        frame.bind(&self.term, term);
        self.emit_term(frame, rows, &cells, ty);
        sums.ahead.iter().flatten().for_each(|it| it.advance(frame));
        (0..2).for_each(|_| frame.code.close());

        for (number, cell) in (0..).zip(cells) {
            let code = &mut frame.code;
            let (memory, within) = (sums.memory, code.index(number * self.tile.lanes));
            let offset = code.add(sums.origin, within);
            let (sum, held) =
                (code.read(cell), code.pinned(Expression::Load { memory, offset }, ty));
            let both = code.add(held, sum);
            let value = code.select(sums.is_first, sum, both);
            code.push(Statement::Store { memory, offset, value, mode: StoreMode::Whole });
        }
    }

    fn emit_term(&self, frame: &mut Frame, rows: &[Register], cells: &[Variable], ty: VectorType) {
        let Product { left, right, .. } = &self.product;
        let load = |frame: &mut Frame, buffer, parts: [Register; 2], ty| {
            let offset = frame.code.add(parts[0], parts[1]);
            let (memory, offset) = frame.address(buffer, offset);
            frame.code.pinned(Expression::Load { memory, offset }, ty)
        };
        let first = frame.dim(&right.index[0].with_index(&self.column, &self.panels.start()));
        let vectors = (0..self.tile.vectors).map(|number| {
            let within = frame.code.index(number * self.tile.lanes);
            load(frame, right.buffer, [first, within], ty)
        });
        let vectors = vectors.collect_vec();

        let (own, shared) =
            left.index[0].partition(|term| Dim::from(term.clone()).depends_on(&self.row));
        let shared = frame.dim(&shared);
        for (&row, cells) in izip!(rows, cells.chunks(vectors.len())) {
            frame.bind(&self.row, row);
            let own = frame.dim(&own);
            let element = load(frame, left.buffer, [own, shared], VectorType::scalar(ty.dtype));
            for (&cell, &vector) in izip!(cells, &vectors) {
                let held = frame.code.read(cell);
                let sum = frame.code.mul_add(element, vector, held);
                frame.code.push(Statement::Assign(cell, sum));
            }
        }
    }
}

/// Where a tile's sums go.
#[derive(Clone, Copy)]
struct Sums {
    memory: MemoryId,
    origin: Register,
    /// In later turns they are added to what is there.
    is_first: Register,
    ahead: [Option<Lookahead>; 2],
}

/// Fetches what comes next evenly, a few elements for each term of each tile.
#[derive(Clone, Copy)]
struct Lookahead {
    buffer: BufferId,
    offset: Variable,
    pace: Register,
}

impl Lookahead {
    fn advance(self, frame: &mut Frame) {
        let current = frame.code.read(self.offset);
        frame.prefetch(self.buffer, current);
        let next = frame.code.add(current, self.pace);
        frame.code.push(Statement::Assign(self.offset, next));
    }
}
