//! Positions along a GEMM's fused axes. Along K they advance by strength reduction: a counter with
//! carries takes the place of divisions.

use gradfuse_ir::kernel::{Register, Statement, Variable};
use gradfuse_ir::{Comparison, DType, Dim};
use itertools::{Itertools, izip};

use crate::emit::KernelBuilder;
use crate::gpu::alignment::is_multiple;
use crate::gpu::schedule::FusedAxis;
use crate::loop_ir::points_of;

/// A position that moves along an axis in equal steps, by carries and with no division.
pub(super) struct Counter(Vec<Variable>);

impl FusedAxis {
    /// Binds the digits of a position in a tile of `side`, and tells whether it is on the axis.
    pub(super) fn enter(
        &self,
        builder: &mut KernelBuilder,
        position: Register,
        side: u32,
    ) -> Register {
        builder.bind_digits(&self.digits, position);
        self.is_inside(builder, side)
    }

    /// For digits that are bound, in a tile that starts on the axis.
    pub(super) fn is_inside(&self, builder: &mut KernelBuilder, side: u32) -> Register {
        if is_multiple(&points_of(&self.digits), side) {
            return builder.code.truth();
        }
        let first = &self.digits[0];
        let dtype = index_type(&(&first.extent + i64::from(side)));
        let [digit, end] = [&first.into(), &first.extent].map(|it| value_as(builder, it, dtype));
        builder.code.compare(Comparison::Lt, digit, end)
    }

    /// `side` bounds how far the counter may pass the axis's end.
    pub(super) fn counter(
        &self,
        builder: &mut KernelBuilder,
        start: Register,
        side: u32,
    ) -> Counter {
        let dtype = index_type(&((points_of(&self.digits) + i64::from(side)) * 2));
        let digits = self.digits_of(builder, start, dtype);
        Counter(digits.into_iter().map(|digit| builder.code.variable(digit)).collect())
    }

    /// Binds the counter's digits, and then moves it on.
    pub(super) fn take(&self, builder: &mut KernelBuilder, counter: &Counter, step: u32) {
        let now = counter.0.iter().map(|&digit| builder.code.read(digit)).collect_vec();
        let (dtype, step) = (builder.code.ty(now[0]).dtype, builder.code.index(step));
        let steps = self.digits_of(builder, step, dtype);
        let mut carry = builder.code.constant(0.into(), dtype);
        for (index, &variable, digit, step) in izip!(&self.digits, &counter.0, now, steps).rev() {
            let (extent, code) = (value_as(builder, &index.extent, dtype), &mut builder.code);
            let moved = code.add(digit, step);
            let mut next = code.add(moved, carry);
            if *index != self.digits[0] {
                let is_past = code.compare(Comparison::Ge, next, extent);
                let wrapped = code.subtract(next, extent);
                (next, carry) = (code.select(is_past, wrapped, next), code.cast(is_past, dtype));
            }
            code.push(Statement::Assign(variable, next));
            let digit = code.cast(digit, DType::I64);
            builder.bind(index, digit);
        }
    }

    fn digits_of(
        &self,
        builder: &mut KernelBuilder,
        position: Register,
        dtype: DType,
    ) -> Vec<Register> {
        builder.bind_digits(&self.digits, position);
        self.digits.iter().map(|digit| value_as(builder, &digit.into(), dtype)).collect()
    }
}

/// The narrowest integer that holds a dim. A GPU takes two registers for an `i64`.
pub(super) fn index_type(dim: &Dim) -> DType {
    let (low, high) = dim.range();
    if low > i32::MIN.into() && high <= i32::MAX.into() { DType::I32 } else { DType::I64 }
}

pub(super) fn value_as(builder: &mut KernelBuilder, dim: &Dim, dtype: DType) -> Register {
    let value = builder.dim(dim);
    builder.code.cast(value, dtype)
}
