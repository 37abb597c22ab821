//! The axes of a product. Each is several loops that run as one, so a position on it has digits.

use gradfuse_ir::kernel::{Register, Statement, Variable};
use gradfuse_ir::{Comparison, DType, Dim, Index};
use itertools::{Itertools, izip};

use crate::loops::{Context, joins, points_of};
use crate::schedule::frame::Frame;
use crate::schedule::gpu::width::is_multiple;

/// An axis with as few digits as some dims allow. It has at least one.
pub(super) struct Axis {
    pub digits: Vec<Index>,
    /// What takes the place of each loop in those dims.
    pub values: Vec<(Index, Dim)>,
}

/// A position that moves along an axis in equal steps, by carries and with no division.
pub(super) struct Counter(Vec<Variable>);

impl Axis {
    pub fn new(loops: &[Index], dims: &[Dim], context: &mut Context) -> Self {
        let (mut digits, mut values) = (Vec::new(), Vec::new());
        for run in loops.chunk_by(|outer, inner| dims.iter().all(|it| joins(it, outer, inner))) {
            let digit = context.index(points_of(run));
            let own = std::iter::once(Dim::from(&digit)).chain(std::iter::repeat(0.into()));
            values.extend(run.iter().rev().cloned().zip(own));
            digits.push(digit);
        }
        if digits.is_empty() {
            digits.push(context.index(1.into()));
        }
        Self { digits, values }
    }

    pub fn last(&self) -> &Index {
        &self.digits[self.digits.len() - 1]
    }

    /// Binds the digits of a position in a tile of `side`, and tells whether it is on the axis.
    pub fn enter(&self, frame: &mut Frame, position: Register, side: u32) -> Register {
        frame.bind_digits(&self.digits, position);
        self.is_inside(frame, side)
    }

    /// For digits that are bound, in a tile that starts on the axis.
    pub fn is_inside(&self, frame: &mut Frame, side: u32) -> Register {
        if is_multiple(&points_of(&self.digits), side) {
            return frame.code.truth();
        }
        let first = &self.digits[0];
        let dtype = index_type(&(&first.extent + i64::from(side)));
        let [digit, end] = [&first.into(), &first.extent].map(|it| value_as(frame, it, dtype));
        frame.code.compare(Comparison::Lt, digit, end)
    }

    /// `side` bounds how far the counter may pass the axis's end.
    pub fn counter(&self, frame: &mut Frame, start: Register, side: u32) -> Counter {
        let dtype = index_type(&((points_of(&self.digits) + i64::from(side)) * 2));
        let digits = self.digits_of(frame, start, dtype);
        Counter(digits.into_iter().map(|digit| frame.code.variable(digit)).collect())
    }

    /// Binds the counter's digits, and then moves it on.
    pub fn take(&self, frame: &mut Frame, counter: &Counter, step: u32) {
        let now = counter.0.iter().map(|&digit| frame.code.read(digit)).collect_vec();
        let (dtype, step) = (frame.code.ty(now[0]).dtype, frame.code.index(step));
        let steps = self.digits_of(frame, step, dtype);
        let mut carry = frame.code.constant(0.into(), dtype);
        for (index, &variable, digit, step) in izip!(&self.digits, &counter.0, now, steps).rev() {
            let (extent, code) = (value_as(frame, &index.extent, dtype), &mut frame.code);
            let moved = code.add(digit, step);
            let mut next = code.add(moved, carry);
            if *index != self.digits[0] {
                let is_past = code.compare(Comparison::Ge, next, extent);
                let wrapped = code.subtract(next, extent);
                (next, carry) = (code.select(is_past, wrapped, next), code.cast(is_past, dtype));
            }
            code.push(Statement::Assign(variable, next));
            let digit = code.cast(digit, DType::I64);
            frame.bind(index, digit);
        }
    }

    fn digits_of(&self, frame: &mut Frame, position: Register, dtype: DType) -> Vec<Register> {
        frame.bind_digits(&self.digits, position);
        self.digits.iter().map(|digit| value_as(frame, &digit.into(), dtype)).collect()
    }
}

/// The narrowest integer that holds a dim. A GPU takes two registers for an `i64`.
pub(super) fn index_type(dim: &Dim) -> DType {
    let (low, high) = dim.range();
    if low > i32::MIN.into() && high <= i32::MAX.into() { DType::I32 } else { DType::I64 }
}

pub(super) fn value_as(frame: &mut Frame, dim: &Dim, dtype: DType) -> Register {
    let value = frame.dim(dim);
    frame.code.cast(value, dtype)
}
