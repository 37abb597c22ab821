//! What one block does: the loop along the terms, and then the epilogue on each slab of its sums.

use gradfuse_ir::kernel::{Expression, Register, Statement, Variable, VectorType};
use gradfuse_ir::{BinaryOp, Comparison, DType, Dim, Index};
use itertools::{Itertools, chain};

use super::cores::{Cores, Piece, Step};
use super::epilogue::Epilogue;
use super::factor::Factor;
use super::feed::Feed;
use super::panel::{Area, Panel};
use super::tile::{Lengths, Tile};
use super::{Threads, launch};
use crate::loops::Context;
use crate::schedule::Scheduled;
use crate::schedule::code::Code;
use crate::schedule::frame::Frame;
use crate::schedule::gpu::access::{read, write};

pub(super) struct Block<'a> {
    pub cores: &'a dyn Cores,
    pub tile: Tile,
    pub threads: Threads,
    pub factors: [Factor; 2],
    pub epilogue: Epilogue,
    pub batch: &'a [Index],
    /// Which part of the terms the block takes.
    pub part: &'a Index,
    pub lengths: Lengths,
    /// Of the sums.
    pub dtype: DType,
}

impl Block<'_> {
    pub fn schedule(&self, context: &mut Context) -> Scheduled {
        let grid = self.lengths.grid(self.tile).map(|count| context.index(count));
        // Blocks that run together then share the panels of the larger factor, in the cache.
        let mut order = grid.clone();
        order.sort_by(|a, b| context.hint(&b.extent).total_cmp(&context.hint(&a.extent)));
        let tasks = chain!([self.part], self.batch, &order).cloned().collect_vec();

        launch(&tasks, &self.threads, &self.epilogue, context, |frame| {
            let (panels, slab) = (self.cores.panels(&self.factors), self.cores.slab());
            let elements = (2 * panels[1].end()).max(slab.rows * slab.pitch * self.sum_width());
            let (dtype, start) = (self.cores.dtype(), frame.code.index(0));
            let area = Area { memory: frame.local(dtype, elements), dtype, start };
            let corner = [(&grid[0], self.tile.rows), (&grid[1], self.tile.columns)]
                .map(|(index, side)| frame.dim(&(Dim::from(index) * i64::from(side))));
            let sums = self.add_up(frame, corner, panels, area);
            self.finish(frame, corner, &sums, area);
        })
    }

    /// Shared memory holds two steps' panels, so each step needs one barrier.
    fn add_up(
        &self,
        frame: &mut Frame,
        corner: [Register; 2],
        panels: [Panel; 2],
        area: Area,
    ) -> Vec<Variable> {
        let (step_terms, part) = (i64::from(panels[0].terms), Dim::from(self.part));
        let all_steps = self.lengths.terms.ceil_div(step_terms);
        let [first, end] = [part.clone(), part + 1].map(|part| match self.part.extent.is(1) {
            true => part.with_index(self.part, &0.into()) * &all_steps,
            false => (part * &all_steps).floor_div(&self.part.extent),
        });
        let [first_term, steps] = [&first * step_terms, end - first].map(|it| frame.dim(&it));
        let feeds = [0, 1].map(|side| {
            let (source, start) = ((&self.factors[side], panels[side]), [corner[side], first_term]);
            Feed::new(frame, source, start, &self.threads, area.dtype)
        });
        let fetch = |frame: &mut Frame, step| {
            let exists = frame.code.compare(Comparison::Lt, step, steps);
            feeds.each_ref().map(|feed| feed.fetch(frame, exists))
        };
        let put = |frame: &mut Frame, vectors: [Vec<Register>; 2], area| {
            feeds.iter().zip(vectors).for_each(|(feed, vectors)| feed.put(frame, vectors, area));
            frame.code.push(Statement::Barrier);
        };

        let [zero, one, size] = [0, 1, panels[1].end()].map(|it| frame.code.index(it));
        let vectors = fetch(frame, zero);
        put(frame, vectors, area);
        let sums = self.cores.start(&mut frame.code);
        let step = frame.code.open_loop(zero, steps, 1);
        let next = frame.code.add(step, one);
        let [present, coming] = [step, next].map(|step| {
            let is_odd = frame.code.binary(BinaryOp::And, step, one);
            Area { start: frame.code.multiply(is_odd, size), ..area }
        });
        let vectors = fetch(frame, next);
        self.cores.multiply(frame, Step { panels, area: present, threads: &self.threads }, &sums);
        put(frame, vectors, coming);
        frame.code.close();
        sums
    }

    /// The sums change hands in shared memory. So the stores coalesce whatever their width, and the
    /// epilogue's code appears once.
    fn finish(&self, frame: &mut Frame, corner: [Register; 2], sums: &[Variable], area: Area) {
        let (slab_rows, code) = (self.cores.slab().rows, &mut frame.code);
        let [zero, rows] = [0, self.tile.rows].map(|it| code.index(it));
        let first_row = code.open_loop(zero, rows, slab_rows);
        let each_slab = sums.chunks(sums.len() / (self.tile.rows / slab_rows) as usize);
        for (own_row, sums) in (0..).step_by(slab_rows as usize).zip(each_slab) {
            let own_row = frame.code.index(own_row);
            let is_due = frame.code.compare(Comparison::Eq, first_row, own_row);
            frame.code.open_if(is_due);
            let pieces = self.cores.pieces(&mut frame.code, &self.threads, sums);
            for Piece { row, column, value } in pieces {
                let offset = area.offset(frame, &self.in_slab(&row, &column));
                let value = reinterpreted(&mut frame.code, value, area.dtype);
                write(&mut frame.code, area.memory, offset, value);
            }
            frame.code.close();
        }
        frame.code.push(Statement::Barrier);
        let first_row = frame.code.add(corner[0], first_row);
        self.run_epilogue(frame, [first_row, corner[1]], area);
        if slab_rows < self.tile.rows {
            frame.code.push(Statement::Barrier);
        }
        frame.code.close();
    }

    /// On the slab that starts at `corner`. A thread keeps to its columns.
    fn run_epilogue(&self, frame: &mut Frame, corner: [Register; 2], area: Area) {
        let Epilogue { rows, columns, lanes, .. } = &self.epilogue;
        let width = (self.tile.columns / lanes).min(self.threads.count);
        let (row, column) = self.threads.split(width);
        let [row, column] = [row, column * i64::from(*lanes)].map(|it| frame.dim(&it));
        let sides = [self.cores.slab().rows, self.tile.columns];
        let steps = [self.threads.count / width, width * lanes];
        let [column, row] = [(1, column), (0, row)].map(|(side, own)| {
            let [zero, end] = [0, sides[side]].map(|it| frame.code.index(it));
            let first = frame.code.open_loop(zero, end, steps[side]);
            frame.code.add(own, first)
        });
        let axes = [(rows, row, self.tile.rows), (columns, column, self.tile.columns)];
        let [has_row, has_column] = [0, 1].map(|side| {
            let (axis, within, length) = axes[side];
            let position = frame.code.add(corner[side], within);
            axis.enter(frame, position, length)
        });

        let code = &mut frame.code;
        let is_inside = code.binary(BinaryOp::And, has_row, has_column);
        code.open_if(is_inside);
        let [pitch, sum_width] = [self.cores.slab().pitch, self.sum_width()].map(|n| code.index(n));
        let row_start = code.multiply(row, pitch);
        let element = code.add(row_start, column);
        let offset = code.multiply(element, sum_width);
        let ty = VectorType { dtype: area.dtype, lanes: lanes * self.sum_width() };
        let total = read(code, area.memory, offset, ty);
        let total = reinterpreted(code, total, self.dtype);
        self.epilogue.run(frame, total);
        (0..3).for_each(|_| frame.code.close());
    }

    fn in_slab(&self, row: &Dim, column: &Dim) -> Dim {
        (row * i64::from(self.cores.slab().pitch) + column) * i64::from(self.sum_width())
    }

    /// The elements of shared memory that a sum takes.
    fn sum_width(&self) -> u32 {
        (self.dtype.size() / self.cores.dtype().size()) as u32
    }
}

fn reinterpreted(code: &mut Code, value: Register, dtype: DType) -> Register {
    let own = code.ty(value);
    let lanes = own.lanes * own.dtype.size() as u32 / dtype.size() as u32;
    let ty = VectorType { dtype, lanes };
    if own == ty { value } else { code.pure(Expression::Reinterpret(value), ty) }
}
