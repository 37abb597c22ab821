//! Takes a factor from global memory to its panel, through the registers of all threads.

use gradfuse_ir::kernel::Register;
use gradfuse_ir::{BinaryOp, DType, Dim};
use itertools::iproduct;

use super::Threads;
use super::axis::Counter;
use super::factor::Factor;
use super::panel::{Area, Panel, vector_lanes};
use crate::schedule::frame::Frame;
use crate::schedule::gpu::access::write;
use crate::schedule::gpu::crew::WARP;

pub(super) struct Feed<'f> {
    factor: &'f Factor,
    panel: Panel,
    lanes: u32,
    /// The thread loads a vector at each of these terms, in each of these lines of the panel.
    terms: Vec<Dim>,
    lines: Vec<Dim>,
    first_line: Register,
    /// For each of `terms`.
    counters: Vec<Counter>,
}

impl<'f> Feed<'f> {
    /// The first panel starts at this line and this term, and holds elements of `dtype`.
    pub fn new(
        frame: &mut Frame,
        (factor, panel): (&'f Factor, Panel),
        [first_line, first_term]: [Register; 2],
        threads: &Threads,
        dtype: DType,
    ) -> Self {
        let share = panel.lines * panel.terms / threads.count;
        let lanes = factor.lanes.min(vector_lanes(dtype)).min(share);
        let [length, width] = oriented(factor, [panel.terms, panel.lines]);
        let side_by_side = (length / lanes).min(WARP);
        let (across, along) = threads.split(side_by_side);
        let spread = |first: Dim, end: u32, step: u32| -> Vec<Dim> {
            (0..end).step_by(step as usize).map(|turn| &first + i64::from(turn)).collect()
        };
        let along = spread(along * i64::from(lanes), length, side_by_side * lanes);
        let across = spread(across, width, threads.count / side_by_side);
        let [terms, lines] = oriented(factor, [along, across]);
        let counter = |term| {
            let term = frame.dim(term);
            let start = frame.code.add(first_term, term);
            factor.terms.counter(frame, start, panel.terms)
        };
        let counters = terms.iter().map(counter).collect();
        Self { factor, panel, lanes, terms, lines, first_line, counters }
    }

    /// Loads the thread's part of the next panel, if it `exists`.
    pub fn fetch(&self, frame: &mut Frame, exists: Register) -> Vec<Register> {
        let Self { factor, panel, .. } = *self;
        let mut vectors = Vec::new();
        for counter in &self.counters {
            factor.terms.take(frame, counter, panel.terms);
            let has_term = factor.terms.is_inside(frame, panel.terms);
            let has_term = frame.code.binary(BinaryOp::And, exists, has_term);
            for line in &self.lines {
                let line = frame.dim(line);
                let line = frame.code.add(self.first_line, line);
                let has_line = factor.lines.enter(frame, line, panel.lines);
                let is_wanted = frame.code.binary(BinaryOp::And, has_term, has_line);
                vectors.push(factor.load(frame, is_wanted, self.lanes));
            }
        }
        vectors
    }

    pub fn put(&self, frame: &mut Frame, vectors: Vec<Register>, area: Area) {
        let transposes = self.factor.runs_along_terms != self.panel.is_by_lines();
        for ((term, line), vector) in iproduct!(&self.terms, &self.lines).zip(vectors) {
            let vector = frame.code.cast(vector, area.dtype);
            for lane in 0..if transposes { self.lanes } else { 1 } {
                let value = if transposes { frame.code.lane(vector, lane) } else { vector };
                let offset = self.panel.offset(line, &(term + i64::from(lane)));
                let offset = area.offset(frame, &offset);
                write(&mut frame.code, area.memory, offset, value);
            }
        }
    }
}

/// From terms and lines to the direction of the factor's loads and the other one, or back.
fn oriented<T>(factor: &Factor, [first, second]: [T; 2]) -> [T; 2] {
    if factor.runs_along_terms { [first, second] } else { [second, first] }
}
