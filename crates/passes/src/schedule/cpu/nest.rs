//! The loops of one nest: scalar ones around an innermost loop of whole vectors and its edges.

use gradfuse_ir::kernel::{Expression, Register, Statement, StoreMode, VectorType};
use gradfuse_ir::{BinaryOp, Comparison, Dim, Index, UnaryOp};

use super::load::Reader;
use super::lookahead::Request;
use super::streaming::{Stream, Streamed};
use super::width::Width;
use super::{ROWS_AT_ONCE, columns};
use crate::fuse::Nest;
use crate::loops::{Role, Sink, Stage, points_of};
use crate::schedule::accumulator::{Accumulator, TERMS_PER_BLOCK};
use crate::schedule::code::Epoch;
use crate::schedule::evaluate::{evaluate_nest, record_failure};
use crate::schedule::frame::Frame;
use crate::schedule::strip::Strip;

pub(super) fn emit(
    frame: &mut Frame,
    nest: &Nest,
    width: Width,
    streamed: &Streamed,
    requests: &[Request],
) {
    let (epoch, accumulators) = (frame.code.epoch(), vec![None; nest.stages.len()]);
    Emitter { frame, nest, streamed, requests, width, epoch, accumulators, band: None }.loops(0);
}

struct Emitter<'a, 'c> {
    frame: &'a mut Frame<'c>,
    nest: &'a Nest,
    streamed: &'a Streamed,
    requests: &'a [Request],
    width: Width,
    epoch: Epoch,
    /// For each stage that reduces the loops that are open.
    accumulators: Vec<Option<Accumulator>>,
    band: Option<Band<'a>>,
}

/// The rows that each strip runs down before the next strip begins.
#[derive(Clone, Copy)]
struct Band<'a> {
    rows: &'a Index,
    start: Register,
    end: Register,
}

impl<'a> Emitter<'a, '_> {
    fn loops(&mut self, depth: usize) {
        let nest = self.nest;
        let loops = &nest.loops[depth..];
        let started =
            self.start(&points_of(loops), |stage| nest.inner_run(stage) == (loops.len(), false));
        match loops {
            [] => self.strip(Strip::POINT, None),
            [innermost] => self.innermost(innermost),
            [rows, innermost] if self.width.has_bands => self.bands(rows, innermost),
            [outer, ..] => {
                self.frame.open_loop(outer);
                self.loops(depth + 1);
                self.frame.code.close();
            }
        }
        for (stage, accumulator) in started {
            let result = accumulator.finish(&mut self.frame.code);
            self.store(stage, result, Strip::POINT, None);
        }
    }

    /// Gives registers to the chosen reductions, which will have this many `points`.
    fn start(
        &mut self,
        points: &Dim,
        is_chosen: impl Fn(&Stage) -> bool,
    ) -> Vec<(&'a Stage, Accumulator)> {
        let mut started = Vec::new();
        for (number, stage) in self.nest.stages.iter().enumerate() {
            if let Some(op) = stage.sink.combiner().filter(|_| is_chosen(stage)) {
                let dtype = stage.formula.dtype(stage.term());
                let ty = VectorType { dtype, lanes: self.width.lanes };
                let accumulator = Accumulator::start(&mut self.frame.code, op, ty, points);
                self.accumulators[number] = Some(accumulator);
                started.push((stage, accumulator));
            }
        }
        started
    }

    fn bands(&mut self, rows: &'a Index, innermost: &'a Index) {
        let length = self.frame.dim(&rows.extent);
        let code = &mut self.frame.code;
        let (zero, size) = (code.index(0), code.index(ROWS_AT_ONCE));
        let start = code.open_loop(zero, length, ROWS_AT_ONCE as u32);
        let next = code.add(start, size);
        self.band = Some(Band { rows, start, end: code.binary(BinaryOp::Min, next, length) });
        self.frame.bind(rows, start);
        self.innermost(innermost);
        self.frame.code.close();
    }

    fn innermost(&mut self, index: &'a Index) {
        let rows = self.band.map(|band| band.rows);
        let stream = self.streamed.plan(self.frame, self.nest, self.width, rows);
        let length = self.frame.dim(&index.extent);
        let code = &mut self.frame.code;
        let (zero, turn) = (code.index(0), code.index(self.width.turn()));
        let length = if index.extent.is_nonnegative() {
            length
        } else {
            code.binary(BinaryOp::Max, length, zero)
        };
        let head = stream.as_ref().map_or(zero, |stream| stream.head);
        let rest = code.subtract(length, head);
        let turns = code.quotient(rest, turn);
        let tail = code.remainder(rest, turns, turn);
        let end = code.subtract(length, tail);
        let lanes = i64::from(self.width.lanes);
        let streams_to_end = head == zero && code.integer(tail).is_some_and(|it| it % lanes == 0);
        if let Some(stream) = stream.as_ref().filter(|_| !streams_to_end && rows.is_none()) {
            stream.prefetch_end(self.frame, index, tail);
        }
        let code = &mut self.frame.code;

        let block = TERMS_PER_BLOCK / self.width.strips * self.width.turn();
        if index.extent.range().1 > block.into()
            && self.accumulators.iter().flatten().any(Accumulator::has_blocks)
        {
            let (start, size) = (code.open_loop(head, end, block), code.index(block));
            let next = code.add(start, size);
            let stop = code.binary(BinaryOp::Min, next, end);
            self.whole_strips(index, start, stop, stream.as_ref());
            self.end_block();
            self.frame.code.close();
        } else {
            self.whole_strips(index, head, end, stream.as_ref());
        }

        if head != zero {
            // Both edges share one copy of the code.
            let code = &mut self.frame.code;
            let two = code.index(2);
            let edge = code.open_loop(zero, two, 1);
            let is_head = code.compare(Comparison::Eq, edge, zero);
            let (start, count) =
                (code.select(is_head, zero, end), code.select(is_head, head, tail));
            self.partial_turn(index, start, count, None);
            self.frame.code.close();
        } else if self.width.lanes > 1 && tail != zero {
            self.partial_turn(index, end, tail, stream.as_ref());
        }
        self.end_block();
    }

    fn whole_strips(
        &mut self,
        index: &'a Index,
        start: Register,
        end: Register,
        stream: Option<&Stream>,
    ) {
        let Width { lanes, period, strips, .. } = self.width;
        let counter = self.frame.code.open_loop(start, end, self.width.turn());
        let first = Strip::at(self.frame, index, counter, lanes, period);
        (0..strips).for_each(|number| self.strip(first.after(number), stream));
        self.frame.code.close();
    }

    fn partial_turn(
        &mut self,
        index: &'a Index,
        start: Register,
        points: Register,
        stream: Option<&Stream>,
    ) {
        let Width { lanes, period, strips, .. } = self.width;
        let first = Strip::at(self.frame, index, start, lanes, period);
        for number in 0..strips {
            let code = &mut self.frame.code;
            let [zero, before, whole] = [0, number * lanes, lanes].map(|it| code.index(it));
            let left = code.subtract(points, before);
            let count =
                if number + 1 < strips { code.binary(BinaryOp::Min, left, whole) } else { left };
            let is_needed = code.compare(Comparison::Gt, count, zero);
            code.open_if(is_needed);
            let mut strip = first.after(number);
            strip.count = Some(count).filter(|&count| count != whole);
            self.strip(strip, stream.filter(|_| count == whole));
            self.frame.code.close();
        }
    }

    fn end_block(&mut self) {
        for accumulator in self.accumulators.iter().flatten() {
            accumulator.end_block(&mut self.frame.code);
        }
    }

    fn strip(&mut self, strip: Strip, stream: Option<&Stream>) {
        let reader = Reader { strip, nest: self.epoch, here: self.frame.code.epoch() };
        let Some(Band { rows, start, end }) = self.band else {
            return self.points(&reader, stream);
        };
        let started = self.start(&ROWS_AT_ONCE.into(), |stage| columns::reduces(stage, rows));
        let row = self.frame.code.open_loop(start, end, 1);
        self.frame.bind(rows, row);
        self.points(&reader, stream);
        self.frame.code.close();
        for (stage, accumulator) in started {
            let result = accumulator.each_lane(&mut self.frame.code);
            self.store(stage, result, strip, None);
        }
    }

    fn points(&mut self, reader: &Reader, stream: Option<&Stream>) {
        let strip = reader.strip;
        self.requests.iter().for_each(|request| request.emit(self.frame, strip));
        let evaluated = evaluate_nest(self.frame, self.nest, reader);
        for (number, (stage, values)) in self.nest.stages.iter().zip(evaluated).enumerate() {
            let value = self.frame.code.splat(values[stage.value.0], strip.lanes);
            if let Sink::Check { check, offset, reported } = &stage.sink {
                record_failure(self.frame, *check, value, offset, values[reported.0]);
            } else if let Some(accumulator) = self.accumulators[number] {
                let term = self.frame.code.splat(values[stage.term().0], strip.lanes);
                let term = strip.masked(self.frame, term, accumulator.identity);
                accumulator.take(&mut self.frame.code, term);
            } else {
                self.store(stage, value, strip, stream);
            }
        }
    }

    fn store(&mut self, stage: &Stage, value: Register, strip: Strip, stream: Option<&Stream>) {
        let frame = &mut *self.frame;
        let mut value = frame.code.cast(value, stage.dtype());
        let Some(to) = stage
            .sink
            .target()
            .filter(|to| frame.context.buffer(to.buffer).role != Role::Forwarded)
        else {
            return;
        };
        let offset = strip.first(frame, &to.index[0]);
        let (memory, offset) = frame.address(to.buffer, offset);
        if let Some(op) = stage.sink.accumulation() {
            let expression = match strip.count {
                Some(count) => {
                    Expression::LoadWithin { memory, offset, length: frame.code.add(offset, count) }
                }
                None => Expression::Load { memory, offset },
            };
            let held = frame.code.pinned(expression, frame.code.ty(value));
            value = frame.code.binary(op.combiner(), held, value);
        }
        let code = &mut frame.code;
        let store = |mode| Statement::Store { memory, offset, value, mode };
        match stream.filter(|stream| stream.targets.contains(&to)) {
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
            None => code.push(store(strip.count.map_or(StoreMode::Whole, StoreMode::Leading))),
        }
    }
}
