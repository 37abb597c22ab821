//! One operand of a product as it lies in global memory: a matrix of lines by terms, whose lines
//! are the product's rows or its columns.

use gradfuse_ir::kernel::{Expression, Register, VectorType};
use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{BinaryOp, Comparison, DType, Dim, Index};
use itertools::{Itertools, chain};

use super::axis::{Axis, index_type, value_as};
use crate::loops::{Access, Context, substituted};
use crate::schedule::frame::Frame;
use crate::schedule::gpu::crew::WARP;
use crate::schedule::gpu::width::{is_aligned, is_consecutive, is_multiple};

const MAX_LANES: u32 = 8;

pub(super) struct Factor {
    pub buffer: BufferId,
    pub lines: Axis,
    pub terms: Axis,
    /// Whether neighbouring threads should load neighbouring terms, and not lines.
    pub runs_along_terms: bool,
    /// The elements of the widest load that the shapes prove to be aligned.
    pub lanes: u32,
    /// How well its loads coalesce. More is better.
    pub merit: f64,
    offset: Dim,
    guards: Vec<Dim>,
}

impl Factor {
    pub fn new(access: &Access, lines: &[Index], terms: &[Index], context: &mut Context) -> Self {
        let dims = chain([context.offset(access)], access.guards.clone()).collect_vec();
        let [lines, terms] = [lines, terms].map(|loops| Axis::new(loops, &dims, context));
        let values = [&lines.values[..], &terms.values].concat();
        let mut guards = dims.iter().map(|dim| substituted(dim, &values)).collect_vec();
        let flat = Access { buffer: access.buffer, index: vec![guards.remove(0)], guards };

        let [across, along] = [&lines, &terms].map(|axis| coalescing(&flat, axis.last(), context));
        let runs_along_terms = along > across;
        let (merit, lanes) = if runs_along_terms { along } else { across };
        let Access { buffer, mut index, guards } = flat;
        let offset = index.remove(0);
        Self { buffer, lines, terms, runs_along_terms, lanes, merit, offset, guards }
    }

    /// The elements from where the digits are, or zeros unless `is_wanted` and the guards hold.
    ///
    /// What depends on the line is kept apart from what depends on the term. So the former leaves
    /// the loop over the terms, and all lines share the latter.
    pub fn load(&self, frame: &mut Frame, is_wanted: Register, lanes: u32) -> Register {
        let tests = self.guards.iter().map(|guard| self.holds(frame, guard)).collect();
        let is_used = frame.code.combine(BinaryOp::And, is_wanted, tests);
        let buffer = frame.context.buffer(self.buffer);
        // The parts may wrap around, but their sum is right wherever it is used.
        let (dtype, parts) = (index_type(&buffer.elements()), self.parts(&self.offset));
        let [of_line, of_term] = parts.map(|part| value_as(frame, &part, dtype));
        let offset = frame.code.add(of_line, of_term);
        let offset = frame.code.cast(offset, DType::I64);
        let (memory, offset) = frame.address(self.buffer, offset);
        let ty = VectorType { dtype: buffer.dtype, lanes };
        frame.code.only_if(is_used, Expression::Load { memory, offset }, ty)
    }

    fn holds(&self, frame: &mut Frame, guard: &Dim) -> Register {
        let [of_line, of_term] = self.parts(guard);
        // The guards at the two ends of a padded axis then share a register for each line.
        let (comparison, sides) = match of_line.terms().first() {
            Some(term) if term.coefficient < 0 => (Comparison::Le, [-of_line, of_term]),
            _ => (Comparison::Ge, [of_line, -of_term]),
        };
        let dtype = index_type(&sides[0]).max(index_type(&sides[1]));
        let [of_line, bound] = sides.map(|side| value_as(frame, &side, dtype));
        frame.code.compare(comparison, of_line, bound)
    }

    /// The part of a dim that moves with the lines and not with the terms, and the rest.
    fn parts(&self, dim: &Dim) -> [Dim; 2] {
        let moves = |part: &Dim, axis: &Axis| axis.digits.iter().any(|it| part.depends_on(it));
        let parts = dim.partition(|term| {
            let part = term.clone().into();
            moves(&part, &self.lines) && !moves(&part, &self.terms)
        });
        parts.into()
    }
}

/// The merit of loading along `digit`, and the lanes of such loads.
fn coalescing(access: &Access, digit: &Index, context: &Context) -> (f64, u32) {
    let offset = &access.index[0];
    let suits = |&lanes: &u32| {
        is_consecutive(access, digit)
            && is_multiple(&digit.extent, lanes)
            && is_aligned(offset, digit, lanes)
    };
    let lanes = (1..=MAX_LANES.ilog2()).rev().map(|bits| 1 << bits).find(suits).unwrap_or(1);
    let stride = offset.stride_along(digit).and_then(|stride| stride.as_constant());
    let density = stride.map_or(0.0, |stride| 1.0 / (stride as f64).abs().max(1.0));
    let run = context.hint(&digit.extent).min(WARP.into());
    (run * density + f64::from(lanes), lanes)
}
