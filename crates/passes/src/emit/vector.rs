//! One iteration of a vectorized loop: consecutive points of a nest's innermost loop, one in each
//! lane.

use gradfuse_ir::kernel::Register;
use gradfuse_ir::{Atom, Comparison, DType, Dim, Index, UnaryOp};

use super::KernelBuilder;
use crate::loop_ir::period_of;

/// Lane offsets past this are left to 64-bit arithmetic.
const LARGEST_PATTERN: i64 = 1 << 30;

#[derive(Clone, Copy)]
pub(crate) struct VectorIteration<'n> {
    /// `None` for a single point.
    pub index: Option<&'n Index>,
    pub lanes: u32,
    /// The iteration begins `phase` points after a multiple of this. The builder holds which multiple,
    /// so that the divisions of a strided pad cancel.
    period: i64,
    phase: i64,
    /// How many lanes lie inside the loop, unless all do.
    pub count: Option<Register>,
}

/// The values of a dim across the lanes.
pub(crate) enum LaneValues {
    Uniform(Register),
    /// A scalar, plus a constant for each lane.
    Pattern(Register, Vec<i64>),
    /// A scalar, plus a vector.
    Irregular(Register, Register),
}

impl<'n> VectorIteration<'n> {
    pub const POINT: Self = Self { index: None, lanes: 1, period: 1, phase: 0, count: None };

    /// The iteration of `index` that begins at `start`.
    pub fn at(
        builder: &mut KernelBuilder,
        index: &'n Index,
        start: Register,
        lanes: u32,
        period: i64,
    ) -> Self {
        let divisor = builder.code.index(period);
        let periods = builder.code.quotient(start, divisor);
        builder.bind(index, periods);
        Self { index: (lanes > 1).then_some(index), lanes, period, phase: 0, count: None }
    }

    /// The iteration that lies this many further on.
    pub fn after(self, iterations: u32) -> Self {
        Self { phase: self.phase + i64::from(iterations * self.lanes), ..self }
    }

    /// The iteration of an index that the builder counts in whole vectors.
    pub fn whole(index: &'n Index, lanes: u32) -> Self {
        Self {
            index: (lanes > 1).then_some(index),
            lanes,
            period: lanes.into(),
            phase: 0,
            count: None,
        }
    }

    pub fn moves(&self, dim: &Dim) -> bool {
        self.index.is_some_and(|index| dim.depends_on(index))
    }

    /// The value in the first lane, of a dim whose other indices are scalars.
    pub fn first(&self, builder: &mut KernelBuilder, dim: &Dim) -> Register {
        match self.index.filter(|_| self.period > 1) {
            Some(index) => {
                builder.dim(&dim.with_index(index, &(Dim::from(index) * self.period + self.phase)))
            }
            None => builder.dim(dim),
        }
    }

    pub fn varies(&self, builder: &KernelBuilder, atom: &Atom) -> bool {
        atom.any(&mut |atom| matches!(atom, Atom::Index(index) if self.index == Some(index) || builder.is_vector(index)))
    }

    pub fn lane_values(&self, builder: &mut KernelBuilder, dim: &Dim) -> LaneValues {
        let (varying, uniform) =
            dim.partition(|term| term.atoms.iter().any(|atom| self.varies(builder, atom)));
        let Some(index) = self.index.filter(|_| !varying.is(0)) else {
            return LaneValues::Uniform(builder.dim(dim));
        };
        if let Some(pattern) = self.pattern(&varying, index) {
            return LaneValues::Pattern(self.first(builder, dim), pattern);
        }
        let (start, lanes) =
            (self.first(builder, &index.into()), self.lane_numbers(builder, DType::I64));
        let every = builder.code.add(start, lanes);
        let periods = builder.bind(index, every).expect("the iteration has bound its index");
        let offsets = builder.dim(&varying);
        builder.bind(index, periods);
        LaneValues::Irregular(builder.dim(&uniform), offsets)
    }

    pub fn position(&self, builder: &mut KernelBuilder, dim: &Dim, dtype: DType) -> Register {
        let (low, high) = dim.range();
        let is_narrow = dtype == DType::I32 || (low >= i32::MIN.into() && high <= i32::MAX.into());
        let integer = if is_narrow && dtype != DType::I64 { DType::I32 } else { DType::I64 };
        let value = match self.lane_values(builder, dim) {
            LaneValues::Uniform(value) => value,
            LaneValues::Pattern(base, pattern) => {
                let (base, pattern) =
                    (builder.code.cast(base, integer), builder.code.lanes(pattern, integer));
                builder.code.add(base, pattern)
            }
            LaneValues::Irregular(base, offsets) => builder.code.add(base, offsets),
        };
        builder.code.cast(value, dtype)
    }

    /// Whether `dim` is at least 0.
    pub fn holds(&self, builder: &mut KernelBuilder, dim: &Dim) -> Register {
        let (lane_values, code) = (self.lane_values(builder, dim), &mut builder.code);
        let (base, offsets) = match lane_values {
            LaneValues::Uniform(value) => (code.index(0), value),
            LaneValues::Irregular(base, offsets) => (base, offsets),
            LaneValues::Pattern(base, pattern) => match code.integer(base) {
                Some(base) => {
                    return code.lanes(
                        pattern.iter().map(|lane| (base + lane >= 0).into()).collect(),
                        DType::Bool,
                    );
                }
                None => {
                    let (low, high) = (code.index(-LARGEST_PATTERN), code.index(LARGEST_PATTERN));
                    let near = code.clamp(base, low, high);
                    (code.cast(near, DType::I32), code.lanes(pattern, DType::I32))
                }
            },
        };
        let least = code.unary(UnaryOp::Neg, base);
        code.compare(Comparison::Ge, offsets, least)
    }

    /// `value` in the lanes that lie inside the loop, and `otherwise` in the rest.
    pub fn masked(
        &self,
        builder: &mut KernelBuilder,
        value: Register,
        otherwise: Register,
    ) -> Register {
        let Some(count) = self.count else { return value };
        let (lanes, count) =
            (self.lane_numbers(builder, DType::I32), builder.code.cast(count, DType::I32));
        let is_inside = builder.code.compare(Comparison::Lt, lanes, count);
        builder.code.select(is_inside, value, otherwise)
    }

    fn lane_numbers(&self, builder: &mut KernelBuilder, dtype: DType) -> Register {
        builder.code.lanes((0..self.lanes.into()).collect(), dtype)
    }

    fn pattern(&self, varying: &Dim, index: &Index) -> Option<Vec<i64>> {
        period_of(varying, index).filter(|period| self.period % period == 0)?;
        let at = |lane: i64| varying.evaluate_with(&|_| Some(self.phase + lane));
        let offset =
            |lane| at(lane)?.checked_sub(at(0)?).filter(|offset| offset.abs() < LARGEST_PATTERN);
        (0..self.lanes.into()).map(offset).collect()
    }
}
