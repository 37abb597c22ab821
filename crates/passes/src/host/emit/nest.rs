//! The loops of one nest: scalar ones around a vectorized one.
//!
//! That has a peeled prologue if its stores must be aligned, a main loop of whole vectors, and a
//! masked remainder.

use gradfuse_ir::kernel::{Expression, Register, Statement, StoreMode, VectorType};
use gradfuse_ir::{BinaryOp, Comparison, Dim, Index, UnaryOp};
use itertools::{chain, izip};

use super::load::HostLoader;
use crate::emit::{
    Accumulator, Epoch, KernelBuilder, TERMS_PER_BLOCK, VectorIteration, evaluate_nest,
    evaluate_rows, record_failure,
};
use crate::host::pack::PADDED;
use crate::host::schedule::{NestSchedule, Prefetch, Streaming, Vectorization};
use crate::loop_ir::{Access, Nest, Role, Sink, Stmt, points_of};
use crate::target::host::LINE_BYTES;

pub(super) fn emit(builder: &mut KernelBuilder, nest: &Nest, schedule: &NestSchedule) {
    let (epoch, accumulators) = (builder.code.epoch(), vec![None; nest.stmts.len()]);
    let vectors = schedule.vectors;
    let (row_tile, side_by_side) = (None, Vec::new());
    NestEmitter { builder, nest, schedule, vectors, epoch, accumulators, row_tile, side_by_side }
        .loops(0);
}

struct NestEmitter<'a, 'c> {
    builder: &'a mut KernelBuilder<'c>,
    nest: &'a Nest,
    schedule: &'a NestSchedule,
    vectors: Vectorization,
    epoch: Epoch,
    /// For each statement that reduces the loops that are open.
    accumulators: Vec<Option<Accumulator>>,
    row_tile: Option<RowTile<'a>>,
    /// The positions in the outermost loop that are worked on at once, if there are several.
    side_by_side: Vec<Register>,
}

/// The rows that each vector runs down before the next begins.
#[derive(Clone, Copy)]
struct RowTile<'a> {
    rows: &'a Index,
    size: i64,
    start: Register,
    end: Register,
}

/// The streaming stores of one run of the innermost loop.
struct Stream<'a> {
    targets: &'a [Access],
    is_on: Register,
    peeled: Register,
}

impl<'a> NestEmitter<'a, '_> {
    fn loops(&mut self, depth: usize) {
        let nest = self.nest;
        let loops = &nest.loops[depth..];
        let started =
            self.start(&points_of(loops), |stmt| nest.inner_run(stmt) == (loops.len(), false));
        match loops {
            [] => self.vector_iteration(VectorIteration::POINT, None),
            [innermost] => self.innermost(innermost),
            [rows, innermost] if let Some(size) = self.vectors.row_tile => {
                self.row_tiles(rows, size, innermost)
            }
            [rows, innermost] if self.vectors.rows_side_by_side > 1 => {
                self.rows_side_by_side(rows, innermost)
            }
            [outer, ..] => {
                self.builder.open_loop(outer);
                self.loops(depth + 1);
                self.builder.code.close();
            }
        }
        for (stmt, accumulator) in started {
            let result = accumulator.finish(&mut self.builder.code);
            self.store(stmt, result, VectorIteration::POINT, None);
        }
    }

    /// Gives registers to the chosen reductions, which will have this many `points`.
    fn start(
        &mut self,
        points: &Dim,
        is_chosen: impl Fn(&Stmt) -> bool,
    ) -> Vec<(&'a Stmt, Accumulator)> {
        let mut started = Vec::new();
        for (number, stmt) in self.nest.stmts.iter().enumerate() {
            if let Some(op) = stmt.sink.combiner().filter(|_| is_chosen(stmt)) {
                let dtype = stmt.exprs.dtype(stmt.term());
                let ty = VectorType { dtype, lanes: self.vectors.lanes };
                let accumulator = Accumulator::start(&mut self.builder.code, op, ty, points);
                self.accumulators[number] = Some(accumulator);
                started.push((stmt, accumulator));
            }
        }
        started
    }

    fn row_tiles(&mut self, rows: &'a Index, size: i64, innermost: &'a Index) {
        let length = self.builder.dim(&rows.extent);
        let code = &mut self.builder.code;
        let (zero, step) = (code.index(0), code.index(size));
        let start = code.open_loop(zero, length, size as u32);
        let next = code.add(start, step);
        let end = code.binary(BinaryOp::Min, next, length);
        self.row_tile = Some(RowTile { rows, size, start, end });
        self.builder.bind(rows, start);
        self.innermost(innermost);
        self.builder.code.close();
    }

    /// Spare rows repeat the last one.
    fn rows_side_by_side(&mut self, rows: &Index, innermost: &'a Index) {
        let [length, last] = [&rows.extent, &(&rows.extent - 1)].map(|it| self.builder.dim(it));
        let (code, count) = (&mut self.builder.code, self.vectors.rows_side_by_side);
        let zero = code.index(0);
        let start = code.open_loop(zero, length, count as u32);
        let row = |number| {
            let number = code.index(number);
            let row = code.add(start, number);
            code.binary(BinaryOp::Min, row, last)
        };
        self.side_by_side = chain([start], (1..count).map(row)).collect();
        self.innermost(innermost);
        self.builder.code.close();
    }

    fn innermost(&mut self, index: &'a Index) {
        let stream =
            self.schedule.streaming.as_ref().map(|it| Stream::new(self.builder, it, index));
        let length = self.builder.dim(&index.extent);
        let code = &mut self.builder.code;
        let (zero, step) = (code.index(0), code.index(self.vectors.step()));
        let length = if index.extent.is_nonnegative() {
            length
        } else {
            code.binary(BinaryOp::Max, length, zero)
        };
        let peeled = stream.as_ref().map_or(zero, |stream| stream.peeled);
        let rest = code.subtract(length, peeled);
        let iterations = code.quotient(rest, step);
        let remainder = code.remainder(rest, iterations, step);
        let end = code.subtract(length, remainder);
        let lanes = i64::from(self.vectors.lanes);
        let streams_to_end =
            peeled == zero && code.integer(remainder).is_some_and(|it| it % lanes == 0);
        if let Some(stream) = stream.as_ref().filter(|_| !streams_to_end && self.row_tile.is_none())
        {
            stream.prefetch_end(self.builder, index, remainder);
        }
        let code = &mut self.builder.code;

        let block = TERMS_PER_BLOCK / self.vectors.unroll * self.vectors.step();
        if index.extent.range().1 > block.into()
            && self.accumulators.iter().flatten().any(Accumulator::has_blocks)
        {
            let (start, size) = (code.open_loop(peeled, end, block), code.index(block));
            let next = code.add(start, size);
            let stop = code.binary(BinaryOp::Min, next, end);
            self.main_loop(index, start, stop, stream.as_ref());
            self.end_block();
            self.builder.code.close();
        } else {
            self.main_loop(index, peeled, end, stream.as_ref());
        }

        if peeled != zero {
            // The prologue and the remainder share one copy of the code.
            let code = &mut self.builder.code;
            let two = code.index(2);
            let part = code.open_loop(zero, two, 1);
            let is_prologue = code.compare(Comparison::Eq, part, zero);
            let (start, count) =
                (code.select(is_prologue, zero, end), code.select(is_prologue, peeled, remainder));
            self.masked_iteration(index, start, count, None);
            self.builder.code.close();
        } else if self.vectors.lanes > 1 && remainder != zero {
            self.masked_iteration(index, end, remainder, stream.as_ref());
        }
        self.end_block();
    }

    fn main_loop(
        &mut self,
        index: &'a Index,
        start: Register,
        end: Register,
        stream: Option<&Stream>,
    ) {
        let Vectorization { lanes, period, unroll, .. } = self.vectors;
        let counter = self.builder.code.open_loop(start, end, self.vectors.step());
        let first = VectorIteration::at(self.builder, index, counter, lanes, period);
        (0..unroll).for_each(|number| self.vector_iteration(first.after(number), stream));
        self.builder.code.close();
    }

    fn masked_iteration(
        &mut self,
        index: &'a Index,
        start: Register,
        points: Register,
        stream: Option<&Stream>,
    ) {
        let Vectorization { lanes, period, unroll, .. } = self.vectors;
        let first = VectorIteration::at(self.builder, index, start, lanes, period);
        for number in 0..unroll {
            let code = &mut self.builder.code;
            let [zero, before, whole] = [0, number * lanes, lanes].map(|it| code.index(it));
            let left = code.subtract(points, before);
            let count =
                if number + 1 < unroll { code.binary(BinaryOp::Min, left, whole) } else { left };
            let is_needed = code.compare(Comparison::Gt, count, zero);
            code.open_if(is_needed);
            let mut iteration = first.after(number);
            iteration.count = Some(count).filter(|&count| count != whole);
            self.vector_iteration(iteration, stream.filter(|_| count == whole));
            self.builder.code.close();
        }
    }

    fn end_block(&mut self) {
        for accumulator in self.accumulators.iter().flatten() {
            accumulator.end_block(&mut self.builder.code);
        }
    }

    fn vector_iteration(&mut self, iteration: VectorIteration, stream: Option<&Stream>) {
        let loader = HostLoader { iteration, nest: self.epoch, here: self.builder.code.epoch() };
        let Some(RowTile { rows, size, start, end }) = self.row_tile else {
            return self.points(&loader, stream);
        };
        let started = self.start(&size.into(), |stmt| stmt.reduces(rows));
        let row = self.builder.code.open_loop(start, end, 1);
        self.builder.bind(rows, row);
        self.points(&loader, stream);
        self.builder.code.close();
        for (stmt, accumulator) in started {
            let result = accumulator.each_lane(&mut self.builder.code);
            self.store(stmt, result, iteration, None);
        }
    }

    fn points(&mut self, loader: &HostLoader, stream: Option<&Stream>) {
        let iteration = loader.iteration;
        self.schedule.prefetches.iter().for_each(|it| prefetch(self.builder, it, iteration));
        if self.side_by_side.is_empty() {
            let evaluated = evaluate_nest(self.builder, self.nest, loader);
            return self.sinks(evaluated, iteration, stream);
        }
        let (index, rows) = (&self.nest.loops[0], self.side_by_side.clone());
        for (&row, evaluated) in
            izip!(&rows, evaluate_rows(self.builder, self.nest, loader, (index, &rows)))
        {
            self.builder.bind(index, row);
            self.sinks(evaluated, iteration, stream);
        }
    }

    fn sinks(
        &mut self,
        evaluated: Vec<Vec<Register>>,
        iteration: VectorIteration,
        stream: Option<&Stream>,
    ) {
        for (number, (stmt, values)) in self.nest.stmts.iter().zip(evaluated).enumerate() {
            let value = self.builder.code.splat(values[stmt.value.0], iteration.lanes);
            if let Sink::Check { check, offset, reported } = &stmt.sink {
                record_failure(self.builder, *check, value, offset, values[reported.0]);
            } else if let Some(accumulator) = self.accumulators[number] {
                let term = self.builder.code.splat(values[stmt.term().0], iteration.lanes);
                let term = iteration.masked(self.builder, term, accumulator.identity);
                accumulator.take(&mut self.builder.code, term);
            } else {
                self.store(stmt, value, iteration, stream);
            }
        }
    }

    fn store(
        &mut self,
        stmt: &Stmt,
        value: Register,
        iteration: VectorIteration,
        stream: Option<&Stream>,
    ) {
        let builder = &mut *self.builder;
        let mut value = builder.code.cast(value, stmt.dtype());
        let Some(to) = stmt
            .sink
            .target()
            .filter(|to| builder.context.buffer(to.buffer).role != Role::Forwarded)
        else {
            return;
        };
        let offset = iteration.first(builder, to.flat());
        let (memory, offset) = builder.address(to.buffer, offset);
        if let Some(op) = stmt.sink.accumulation() {
            let expression = match iteration.count {
                Some(count) => Expression::LoadWithin {
                    memory,
                    offset,
                    length: builder.code.add(offset, count),
                },
                None => Expression::Load { memory, offset },
            };
            let held = builder.code.pinned(expression, builder.code.ty(value));
            value = builder.code.binary(op.combiner(), held, value);
        }
        let is_padded = builder.context.buffer(to.buffer).encoding == Some(PADDED);
        let (code, count) = (&mut builder.code, iteration.count.filter(|_| !is_padded));
        let store = |mode| Statement::Store { memory, offset, value, mode };
        match stream.filter(|stream| stream.targets.contains(to)) {
            Some(stream) => {
                let is_off = code.unary(UnaryOp::Not, stream.is_on);
                for (condition, mode) in
                    [(stream.is_on, StoreMode::Streaming), (is_off, StoreMode::Whole)]
                {
                    code.open_if(condition);
                    code.push(store(mode));
                    code.close();
                }
            }
            None => code.push(store(count.map_or(StoreMode::Whole, StoreMode::Leading))),
        }
    }
}

impl<'a> Stream<'a> {
    fn new(builder: &mut KernelBuilder, streaming: &'a Streaming, index: &Index) -> Self {
        let [zero, condition, peeled, length] =
            [&0.into(), &streaming.condition, &streaming.peeled, &index.extent]
                .map(|it| builder.dim(it));
        let code = &mut builder.code;
        // A prologue that ends the run would leave the next vector out of phase, but there is none.
        let peeled = if peeled == zero { zero } else { code.binary(BinaryOp::Min, peeled, length) };
        let is_on = code.compare(Comparison::Ge, condition, zero);
        Self { targets: &streaming.targets, is_on, peeled: code.select(is_on, peeled, zero) }
    }

    /// The last, partial line takes an ordinary store, whose wait would hold up all later ones.
    fn prefetch_end(&self, builder: &mut KernelBuilder, index: &Index, remainder: Register) {
        let zero = builder.code.index(0);
        let is_partial = builder.code.compare(Comparison::Gt, remainder, zero);
        builder.code.open_if(is_partial);
        for to in self.targets {
            let last = builder.dim(&to.flat().with_index(index, &(&index.extent - 1)));
            builder.prefetch(to.buffer, last);
        }
        builder.code.close();
    }
}

/// Asks for each cache line that the lanes span.
fn prefetch(
    builder: &mut KernelBuilder,
    Prefetch { buffer, offset, stride }: &Prefetch,
    iteration: VectorIteration,
) {
    let line = LINE_BYTES as usize / builder.context.buffer(*buffer).dtype.size();
    let first = iteration.first(builder, offset);
    for distance in (0..stride.abs() * i64::from(iteration.lanes)).step_by(line) {
        let distance = builder.code.index(distance * stride.signum());
        let offset = builder.code.add(first, distance);
        builder.prefetch(*buffer, offset);
    }
}
