//! Sums one tile in registers. Each term multiplies a row of the right factor, in vectors, by one
//! element of the left factor for each row of the tile.

use gradfuse_ir::kernel::{
    Expression, MemoryId, Register, Statement, StoreMode, Variable, VectorType,
};
use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{BinaryOp, Comparison, DType, Dim, Index};
use itertools::{Itertools, iproduct, izip};

use super::blocks::Blocks;
use super::tile::Tile;
use crate::loops::Access;
use crate::schedule::frame::Frame;

pub(super) struct Multiply {
    pub dtype: DType,
    pub tile: Tile,
    pub left: Access,
    /// At the first column of the current panel.
    pub right: Access,
    pub row: Index,
    pub tiles: Blocks,
    /// The terms around the innermost.
    pub lines: Vec<Index>,
    pub term: Index,
    /// The points of `lines`, and of `term`, that registers sum in one go.
    pub turns: [Blocks; 2],
}

impl Multiply {
    /// A tile that the rows cut short runs in halves, whose spare rows repeat the last one.
    pub fn emit(&self, frame: &mut Frame, sums: Sums) {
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
        let ty = VectorType { dtype: self.dtype, lanes: self.tile.lanes as u32 };
        let zero = frame.code.constant(0.into(), ty.dtype);
        let zeros = frame.code.splat(zero, ty.lanes);
        let cells = iproduct!(rows, 0..self.tile.vectors);
        let cells = cells.map(|_| frame.code.variable(zeros)).collect_vec();

        let (_, outer) = self.turns[0].open_block(frame);
        frame.bind_digits(&self.lines, outer);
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
        let Self { left, right, .. } = self;
        let load = |frame: &mut Frame, buffer, parts: [Register; 2], ty| {
            let offset = frame.code.add(parts[0], parts[1]);
            let (memory, offset) = frame.address(buffer, offset);
            frame.code.pinned(Expression::Load { memory, offset }, ty)
        };
        let first = frame.dim(&right.index[0]);
        let vectors = (0..self.tile.vectors).map(|number| {
            let within = frame.code.index(number * self.tile.lanes);
            let stored = ty.with_dtype(frame.context.buffer(right.buffer).dtype);
            let vector = load(frame, right.buffer, [first, within], stored);
            frame.code.cast(vector, ty.dtype)
        });
        let vectors = vectors.collect_vec();

        let (own, shared) =
            left.index[0].partition(|term| Dim::from(term.clone()).depends_on(&self.row));
        let shared = frame.dim(&shared);
        for (&row, cells) in izip!(rows, cells.chunks(vectors.len())) {
            frame.bind(&self.row, row);
            let own = frame.dim(&own);
            let element = load(frame, left.buffer, [own, shared], VectorType::scalar(ty.dtype));
            let sums = izip!(cells, &vectors).map(|(&cell, &vector)| {
                let held = frame.code.read(cell);
                let sum = frame.code.mul_add(element, vector, held);
                frame.code.push(Statement::Assign(cell, sum));
                sum
            });
            // LLVM may otherwise load the elements of all rows first, and spill sums to hold them.
            for sum in sums.collect_vec() {
                frame.code.push(Statement::Complete(sum));
            }
        }
    }
}

/// Where a tile's sums go.
#[derive(Clone, Copy)]
pub(super) struct Sums {
    pub memory: MemoryId,
    pub origin: Register,

    /// In later turns they are added to what is there.
    pub is_first: Register,
    pub ahead: [Option<Lookahead>; 2],
}

/// Fetches what comes next evenly, a few elements for each term of each tile.
#[derive(Clone, Copy)]
pub(super) struct Lookahead {
    buffer: BufferId,
    offset: Variable,
    pace: Register,
}

impl Lookahead {
    pub fn new(frame: &mut Frame, buffer: BufferId, start: Register, pace: &Dim) -> Self {
        Self { buffer, pace: frame.dim(pace), offset: frame.code.variable(start) }
    }

    fn advance(self, frame: &mut Frame) {
        let current = frame.code.read(self.offset);
        frame.prefetch(self.buffer, current);
        let next = frame.code.add(current, self.pace);
        frame.code.push(Statement::Assign(self.offset, next));
    }
}
