//! Moves between the lanes of vectors.

use std::num::NonZero;

use gradfuse_ir::kernel::{FIRST_WARP_EXTREMUM_SM, VectorType};
use gradfuse_ir::{DType, ReduceOp, Target};
use inkwell::values::{BasicValueEnum, IntValue};
use inkwell::{IntPredicate, types};

use super::{Built, Code, Value};

impl<'a> Value<'a> {
    pub fn lane(self, lane: u32) -> Self {
        let BasicValueEnum::VectorValue(vector) = self.raw else { return self };
        let lane = self.code.index(lane).raw.into_int_value();
        let element = self.code.builder.build_extract_element(vector, lane, "").built();
        self.code.value(VectorType::scalar(self.ty.dtype), element)
    }

    /// A scalar in each of `lanes`.
    pub fn splat(self, lanes: u32) -> Self {
        if lanes == 1 {
            return self;
        }
        let first = self.code.assemble(lanes, [self.raw]);
        let first = self.code.value(VectorType { lanes, ..self.ty }, first);
        first.pick(first, (0..lanes).map(|_| Some(0)))
    }

    /// Consecutive lanes.
    pub fn part(self, first: u32, lanes: u32) -> Self {
        Self::shuffle(&[self], &(first..first + lanes).collect::<Vec<_>>())
    }

    /// Picks lanes from the concatenation of `sources`.
    pub fn shuffle(sources: &[Self], picks: &[u32]) -> Self {
        let (code, ty) = (sources[0].code, sources[0].ty);
        if let [pick] = picks {
            return sources[(pick / ty.lanes) as usize].lane(pick % ty.lanes);
        }
        let lanes = picks.len() as u32;
        if ty.lanes == 1 {
            let elements = picks.iter().map(|&pick| sources[pick as usize].raw);
            return code.value(VectorType { lanes, ..ty }, code.assemble(lanes, elements));
        }
        // LLVM shuffles two vectors. So each pair of sources puts its lanes where they belong, and
        // those results are blended.
        let mut used: Vec<_> = picks.iter().map(|pick| pick / ty.lanes).collect();
        used.sort_unstable();
        used.dedup();
        let mut result: Option<Self> = None;
        for pair in used.chunks(2) {
            let within_pair = |pick: &u32| {
                let side = pair.iter().position(|&source| source == pick / ty.lanes)?;
                Some(side as u32 * ty.lanes + pick % ty.lanes)
            };
            let [left, right] = [0, pair.len() - 1].map(|side| sources[pair[side] as usize]);
            let placed = left.pick(right, picks.iter().map(within_pair));
            let blend = (0..).zip(picks).map(|(lane, pick)| match within_pair(pick) {
                Some(_) => Some(lanes + lane),
                None => Some(lane),
            });
            result = Some(result.map_or(placed, |earlier| earlier.pick(placed, blend)));
        }
        result.expect("a shuffle has lanes")
    }

    /// Applies an elementwise `function` that takes vectors of exactly `width` lanes.
    pub fn in_pieces(self, width: u32, function: impl Fn(Self) -> Self) -> Self {
        let lanes = self.ty.lanes;
        if lanes == 1 {
            return function(self.splat(width)).lane(0);
        }
        let piece = |first: u32| {
            let picks = (first..first + width).map(|lane| (lane < lanes).then_some(lane));
            function(self.pick(self, picks))
        };
        let pieces: Vec<_> = (0..lanes).step_by(width as usize).map(piece).collect();
        Self::shuffle(&pieces, &(0..lanes).collect::<Vec<_>>())
    }

    pub fn fold(self, op: ReduceOp) -> Self {
        // Such a GPU has an instruction that passes on a NaN. Of two zeros it takes +0 to be the larger,
        // where `binary` keeps an operand, but the order of a fold is free.
        let is_direct = matches!(self.code.target, Target::Cuda { sm: FIRST_WARP_EXTREMUM_SM.. })
            && self.ty.dtype == DType::F32;
        let direct = |name| self.fold_with(|low, high| low.intrinsic(name, &[high.raw]));
        let limit = match op {
            ReduceOp::Max if is_direct => return direct("llvm.maximum"),
            ReduceOp::Min if is_direct => return direct("llvm.minimum"),
            ReduceOp::Max if self.is_float() => Self::at_least,
            ReduceOp::Min if self.is_float() => Self::at_most,
            _ => return self.fold_with(|low, high| low.binary(op.combiner(), high)),
        };
        // One test for NaN runs beside the chain, instead of lengthening each of its links.
        self.fold_with(limit).nan_where(self.is_nan().any())
    }

    fn fold_with(mut self, combine: impl Fn(Self, Self) -> Self) -> Self {
        while self.ty.lanes > 1 {
            let half = self.ty.lanes / 2;
            self = combine(self.part(0, half), self.part(half, half));
        }
        self
    }

    /// An integer with one bit for each lane of these bools.
    pub fn packed(self) -> IntValue<'a> {
        let bits = NonZero::new(self.ty.lanes).expect("a vector has lanes");
        let ty = self.code.context.custom_width_int_type(bits).built();
        self.code.builder.build_bit_cast(self.raw, ty, "").built().into_int_value()
    }

    /// Whether any of these bools is true.
    pub fn any(self) -> Self {
        let bits = self.packed();
        let none = bits.get_type().const_zero();
        let raw = self.code.compare_integers(IntPredicate::NE, bits.into(), none.into());
        self.code.value(VectorType::scalar(DType::Bool), raw)
    }

    /// One shuffle of two vectors into a vector. A lane with no pick is unspecified.
    fn pick(self, other: Self, picks: impl Iterator<Item = Option<u32>>) -> Self {
        let i32_type = self.code.context.i32_type();
        let constant = |pick: u32| i32_type.const_int(pick.into(), false);
        let picks: Vec<_> =
            picks.map(|pick| pick.map_or(i32_type.get_poison(), constant)).collect();
        let (left, right) = (self.raw.into_vector_value(), other.raw.into_vector_value());
        let mask = types::VectorType::const_vector(&picks);
        let raw = self.code.builder.build_shuffle_vector(left, right, mask, "").built();
        self.code.value(VectorType { lanes: picks.len() as u32, ..self.ty }, raw)
    }
}

impl<'a> Code<'a> {
    /// A vector of several `lanes`, whose leading ones are `elements`.
    pub fn assemble(
        &'a self,
        lanes: u32,
        elements: impl IntoIterator<Item = BasicValueEnum<'a>>,
    ) -> BasicValueEnum<'a> {
        let mut vector = None;
        for (lane, element) in (0..lanes).zip(elements) {
            let empty = || super::code::with_lanes(element.get_type(), lanes).into_vector_type();
            let earlier = vector.unwrap_or_else(|| empty().get_poison());
            let lane = self.index(lane).raw.into_int_value();
            vector = Some(self.builder.build_insert_element(earlier, element, lane, "").built());
        }
        vector.expect("a vector has lanes").into()
    }
}
