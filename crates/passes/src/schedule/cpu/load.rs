//! Reads the elements of a strip by the cheapest means that stays inside memory.

use gradfuse_ir::kernel::{Expression, Register, VectorType};
use gradfuse_ir::plan::WORKSPACE_MARGIN;
use gradfuse_ir::{Atom, BinaryOp, DType, Dim};
use itertools::Itertools;

use crate::loops::{Access, Role};
use crate::schedule::code::Epoch;
use crate::schedule::evaluate::Points;
use crate::schedule::frame::Frame;
use crate::schedule::strip::{Spread, Strip};

/// Lanes that lie within this many vectors are loaded whole and shuffled, not gathered.
const MAX_SHUFFLED_VECTORS: i64 = 4;

pub(super) struct Reader<'n> {
    pub strip: Strip<'n>,
    /// Scalars are loaded as early in the nest as they can be, and vectors in the strip's block.
    pub nest: Epoch,
    pub here: Epoch,
}

impl Points for Reader<'_> {
    fn strip(&self) -> Strip<'_> {
        self.strip
    }

    fn load(&self, frame: &mut Frame, access: &Access) -> Register {
        if let Some(dealt) = self.dealt(frame, access) {
            return dealt;
        }
        match self.strip.spread(frame, &access.index[0]) {
            Spread::Uniform(offset) => self.scalar(frame, access, offset),
            Spread::Pattern(base, pattern) => {
                self.shuffled(frame, access, base, &pattern).unwrap_or_else(|| {
                    let offsets = frame.code.lanes(pattern, DType::I32);
                    self.gathered(frame, access, base, offsets)
                })
            }
            Spread::Irregular(base, offsets) => self
                .looked_up(frame, access, base, offsets)
                .unwrap_or_else(|| self.gathered(frame, access, base, offsets)),
        }
    }
}

impl Reader<'_> {
    fn scalar(&self, frame: &mut Frame, access: &Access, offset: Register) -> Register {
        let offset = if access.guards.is_empty() { offset } else { inside(frame, access, offset) };
        let (memory, offset) = frame.address(access.buffer, offset);
        let ty = VectorType::scalar(frame.context.buffer(access.buffer).dtype);
        let epoch = frame.epoch_of(access.buffer, self.nest);
        frame.code.within(epoch, Expression::Load { memory, offset }, ty)
    }

    /// Every second, third or fourth element of scratch memory, from vectors that the loads of the
    /// elements between share.
    fn dealt(&self, frame: &mut Frame, access: &Access) -> Option<Register> {
        let (offset, lanes) = (&access.index[0], i64::from(self.strip.lanes));
        let step = offset.stride_along(self.strip.index?)?.as_constant()?;
        let is_plain = frame.context.buffer(access.buffer).role == Role::Scratch
            && access.guards.is_empty()
            && !offset.any_atom(&mut |atom| matches!(atom, Atom::Index(it) if frame.is_vector(it)));
        if !(is_plain && (2..=MAX_SHUFFLED_VECTORS).contains(&step)) {
            return None;
        }
        let skew = offset.partition(|term| term.atoms.is_empty()).0.as_constant()?.rem_euclid(step);
        let vectors = (0..step).map(|number| {
            let start = self.strip.first(frame, &(offset - skew + number * lanes));
            self.vector(frame, access, start, self.strip.lanes, true)
        });
        let vectors = vectors.collect_vec();
        let (picks, ty) =
            ((0..lanes).map(|lane| (lane * step + skew) as u32), frame.code.ty(vectors[0]));
        Some(frame.code.pure(Expression::Shuffle(vectors, picks.collect()), ty))
    }

    fn shuffled(
        &self,
        frame: &mut Frame,
        access: &Access,
        base: Register,
        pattern: &[i64],
    ) -> Option<Register> {
        let (&low, &high) = pattern.iter().minmax().into_option()?;
        let span = high - low + 1;
        let width = i64::from(self.strip.lanes).min((span as u64).next_power_of_two() as i64);
        if span > width * MAX_SHUFFLED_VECTORS {
            return None;
        }
        // The last vector overlaps the one before, so as not to pass the end of the span.
        let starts = (low..=high)
            .step_by(width as usize)
            .map(|start| start.min(high + 1 - width).max(low))
            .collect_vec();
        let may_stray = self.strip.count.is_some() || span < width;
        let vectors = starts.iter().map(|&start| {
            let start = frame.code.index(start);
            let offset = frame.code.add(base, start);
            self.vector(frame, access, offset, width as u32, may_stray)
        });
        let vectors = vectors.collect_vec();
        if pattern.iter().copied().eq(0..width) {
            return Some(vectors[0]);
        }
        let pick = |lane: &i64| {
            let vector = (lane - low) / width;
            (vector * width + lane - starts[vector as usize]) as u32
        };
        let ty = VectorType { lanes: self.strip.lanes, ..frame.code.ty(vectors[0]) };
        Some(frame.code.pure(Expression::Shuffle(vectors, pattern.iter().map(pick).collect()), ty))
    }

    /// With `may_stray`, some lanes may lie a few vectors outside the buffer. Under guards they
    /// may lie anywhere.
    pub fn vector(
        &self,
        frame: &mut Frame,
        access: &Access,
        mut offset: Register,
        lanes: u32,
        may_stray: bool,
    ) -> Register {
        let buffer = frame.context.buffer(access.buffer);
        let is_guarded = !access.guards.is_empty();
        let reach = lanes as usize * buffer.dtype.size() * MAX_SHUFFLED_VECTORS as usize;
        let has_margins = matches!(buffer.role, Role::Temporary | Role::Scratch | Role::Kept(_))
            && reach <= WORKSPACE_MARGIN;
        if is_guarded && has_margins {
            let (low, high) = (frame.code.index(-i64::from(lanes)), frame.dim(&buffer.elements()));
            offset = frame.code.clamp(offset, low, high);
        }
        let (memory, offset) = frame.address(access.buffer, offset);
        let expression = if (is_guarded || may_stray) && !has_margins {
            let (origin, length) = (frame.place(access.buffer).1, frame.dim(&buffer.elements()));
            Expression::LoadWithin { memory, offset, length: frame.code.add(origin, length) }
        } else {
            Expression::Load { memory, offset }
        };
        frame.code.within(self.here, expression, VectorType { dtype: buffer.dtype, lanes })
    }

    fn gathered(
        &self,
        frame: &mut Frame,
        access: &Access,
        base: Register,
        offsets: Register,
    ) -> Register {
        let (gather, ty) = self.gather(frame, access, base, offsets);
        frame.code.within(self.here, gather, ty)
    }

    /// A gather whose unused lanes stay inside the buffer too.
    pub fn gather(
        &self,
        frame: &mut Frame,
        access: &Access,
        mut base: Register,
        mut offsets: Register,
    ) -> (Expression, VectorType) {
        let buffer = frame.context.buffer(access.buffer);
        let varies = |guard: &Dim| guard.any_atom(&mut |atom| self.strip.varies(frame, atom));
        let passes_end = self.strip.count.is_some() && self.strip.moves(&access.index[0]);
        if passes_end || access.guards.iter().any(varies) {
            let wide = frame.code.cast(offsets, DType::I64);
            let whole = frame.code.add(base, wide);
            (base, offsets) = (frame.code.index(0), inside(frame, access, whole));
        } else {
            let (always, tests) = (frame.code.truth(), access.guards.iter());
            let tests = tests.map(|guard| self.strip.holds(frame, guard)).collect();
            let is_used = frame.code.combine(BinaryOp::And, always, tests);
            offsets = frame.code.narrowed(offsets);
            [base, offsets] = [base, offsets].map(|value| {
                let zero = frame.code.constant(0.into(), frame.code.ty(value).dtype);
                frame.code.select(is_used, value, zero)
            });
        }
        let (memory, base) = frame.address(access.buffer, base);
        let ty = VectorType { dtype: buffer.dtype, lanes: self.strip.lanes };
        let offsets = frame.code.splat(offsets, ty.lanes);
        (Expression::Gather { memory, base, offsets }, ty)
    }
}

/// The nearest offset that may be read.
fn inside(frame: &mut Frame, access: &Access, offset: Register) -> Register {
    let last = frame.context.buffer(access.buffer).elements() - 1;
    let (first, last) = (frame.code.index(0), frame.dim(&last));
    frame.code.clamp(offset, first, last)
}
