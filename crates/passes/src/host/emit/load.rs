//! Instruction selection for loads: a broadcast, whole vectors and a shuffle, a table permute or a
//! gather, whichever is the cheapest that stays inside memory.

use gradfuse_ir::kernel::{Expression, Register, VectorType};
use gradfuse_ir::plan::WORKSPACE_MARGIN;
use gradfuse_ir::{Atom, BinaryOp, DType, Dim};
use itertools::Itertools;

use crate::emit::{Epoch, KernelBuilder, LaneValues, Loader, VectorIteration};
use crate::loop_ir::{Access, Role};
use crate::target::host::MAX_SHUFFLED_VECTORS;

pub(super) struct HostLoader<'n> {
    pub iteration: VectorIteration<'n>,
    /// Scalars are loaded as early in the nest as they can be, and vectors in the iteration's block.
    pub nest: Epoch,
    pub here: Epoch,
}

impl Loader for HostLoader<'_> {
    fn iteration(&self) -> VectorIteration<'_> {
        self.iteration
    }

    fn load(&self, builder: &mut KernelBuilder, access: &Access) -> Register {
        if let Some(deinterleaved) = self.deinterleaved(builder, access) {
            return deinterleaved;
        }
        match self.iteration.lane_values(builder, access.flat()) {
            LaneValues::Uniform(offset) => self.scalar(builder, access, offset),
            LaneValues::Pattern(base, pattern) => {
                self.shuffled(builder, access, base, &pattern).unwrap_or_else(|| {
                    let offsets = builder.code.lanes(pattern, DType::I32);
                    self.gathered(builder, access, base, offsets)
                })
            }
            LaneValues::Irregular(base, offsets) => self
                .permuted(builder, access, base, offsets)
                .unwrap_or_else(|| self.gathered(builder, access, base, offsets)),
        }
    }
}

impl<'n> HostLoader<'n> {
    /// Its loads stay in the block that is open.
    pub fn here(builder: &KernelBuilder, iteration: VectorIteration<'n>) -> Self {
        let epoch = builder.code.epoch();
        Self { iteration, nest: epoch, here: epoch }
    }

    fn scalar(&self, builder: &mut KernelBuilder, access: &Access, offset: Register) -> Register {
        let offset =
            if access.guards.is_empty() { offset } else { inside(builder, access, offset) };
        let (memory, offset) = builder.address(access.buffer, offset);
        let ty = VectorType::scalar(builder.context.buffer(access.buffer).dtype);
        let epoch = builder.epoch_of(access.buffer, self.nest);
        builder.code.within(epoch, Expression::Load { memory, offset }, ty)
    }

    /// Every second, third or fourth element of scratch memory, from vectors that the loads of the
    /// elements between share.
    fn deinterleaved(&self, builder: &mut KernelBuilder, access: &Access) -> Option<Register> {
        let (offset, lanes) = (access.flat(), i64::from(self.iteration.lanes));
        let step = offset.stride_along(self.iteration.index?)?.as_constant()?;
        let is_plain = builder.context.buffer(access.buffer).role == Role::Scratch
            && access.guards.is_empty()
            && !offset
                .any_atom(&mut |atom| matches!(atom, Atom::Index(it) if builder.is_vector(it)));
        if !(is_plain && (2..=MAX_SHUFFLED_VECTORS).contains(&step)) {
            return None;
        }
        let skew = offset.partition(|term| term.atoms.is_empty()).0.as_constant()?.rem_euclid(step);
        let vectors = (0..step).map(|number| {
            let start = self.iteration.first(builder, &(offset - skew + number * lanes));
            self.vector(builder, access, start, self.iteration.lanes, true)
        });
        let vectors = vectors.collect_vec();
        let (picks, ty) =
            ((0..lanes).map(|lane| (lane * step + skew) as u32), builder.code.ty(vectors[0]));
        Some(builder.code.pure(Expression::Shuffle(vectors, picks.collect()), ty))
    }

    fn shuffled(
        &self,
        builder: &mut KernelBuilder,
        access: &Access,
        base: Register,
        pattern: &[i64],
    ) -> Option<Register> {
        let (&low, &high) = pattern.iter().minmax().into_option()?;
        let span = high - low + 1;
        let width = i64::from(self.iteration.lanes).min((span as u64).next_power_of_two() as i64);
        if span > width * MAX_SHUFFLED_VECTORS {
            return None;
        }
        // The last vector overlaps the one before, so as not to pass the end of the span.
        let starts = (low..=high)
            .step_by(width as usize)
            .map(|start| start.min(high + 1 - width).max(low))
            .collect_vec();
        let may_stray = self.iteration.count.is_some() || span < width;
        let vectors = starts.iter().map(|&start| {
            let start = builder.code.index(start);
            let offset = builder.code.add(base, start);
            self.vector(builder, access, offset, width as u32, may_stray)
        });
        let vectors = vectors.collect_vec();
        if pattern.iter().copied().eq(0..width) {
            return Some(vectors[0]);
        }
        let pick = |lane: &i64| {
            let vector = (lane - low) / width;
            (vector * width + lane - starts[vector as usize]) as u32
        };
        let ty = VectorType { lanes: self.iteration.lanes, ..builder.code.ty(vectors[0]) };
        Some(
            builder.code.pure(Expression::Shuffle(vectors, pattern.iter().map(pick).collect()), ty),
        )
    }

    /// With `may_stray`, some lanes may lie a few vectors outside the buffer. Under guards they
    /// may lie anywhere.
    pub fn vector(
        &self,
        builder: &mut KernelBuilder,
        access: &Access,
        mut offset: Register,
        lanes: u32,
        may_stray: bool,
    ) -> Register {
        let buffer = builder.context.buffer(access.buffer);
        let is_guarded = !access.guards.is_empty();
        let reach = lanes as usize * buffer.dtype.size() * MAX_SHUFFLED_VECTORS as usize;
        let has_margins = matches!(buffer.role, Role::Temporary | Role::Scratch | Role::Kept(_))
            && reach <= WORKSPACE_MARGIN;
        if is_guarded && has_margins {
            let (low, high) =
                (builder.code.index(-i64::from(lanes)), builder.dim(&buffer.elements()));
            offset = builder.code.clamp(offset, low, high);
        }
        let (memory, offset) = builder.address(access.buffer, offset);
        let expression = if (is_guarded || may_stray) && !has_margins {
            let (origin, length) =
                (builder.place(access.buffer).1, builder.dim(&buffer.elements()));
            Expression::LoadWithin { memory, offset, length: builder.code.add(origin, length) }
        } else {
            Expression::Load { memory, offset }
        };
        builder.code.within(self.here, expression, VectorType { dtype: buffer.dtype, lanes })
    }

    fn gathered(
        &self,
        builder: &mut KernelBuilder,
        access: &Access,
        base: Register,
        offsets: Register,
    ) -> Register {
        let (gather, ty) = self.gather(builder, access, base, offsets);
        builder.code.within(self.here, gather, ty)
    }

    /// A gather whose unused lanes stay inside the buffer too.
    pub fn gather(
        &self,
        builder: &mut KernelBuilder,
        access: &Access,
        mut base: Register,
        mut offsets: Register,
    ) -> (Expression, VectorType) {
        let buffer = builder.context.buffer(access.buffer);
        let varies = |guard: &Dim| guard.any_atom(&mut |atom| self.iteration.varies(builder, atom));
        let passes_end = self.iteration.count.is_some() && self.iteration.moves(access.flat());
        if passes_end || access.guards.iter().any(varies) {
            let wide = builder.code.cast(offsets, DType::I64);
            let whole = builder.code.add(base, wide);
            (base, offsets) = (builder.code.index(0), inside(builder, access, whole));
        } else {
            let (always, tests) = (builder.code.truth(), access.guards.iter());
            let tests = tests.map(|guard| self.iteration.holds(builder, guard)).collect();
            let is_used = builder.code.combine(BinaryOp::And, always, tests);
            offsets = builder.code.narrowed(offsets);
            [base, offsets] = [base, offsets].map(|value| {
                let zero = builder.code.constant(0.into(), builder.code.ty(value).dtype);
                builder.code.select(is_used, value, zero)
            });
        }
        let (memory, base) = builder.address(access.buffer, base);
        let ty = VectorType { dtype: buffer.dtype, lanes: self.iteration.lanes };
        let offsets = builder.code.splat(offsets, ty.lanes);
        (Expression::Gather { memory, base, offsets }, ty)
    }
}

/// The nearest offset that may be read.
fn inside(builder: &mut KernelBuilder, access: &Access, offset: Register) -> Register {
    let last = builder.context.buffer(access.buffer).elements() - 1;
    let (first, last) = (builder.code.index(0), builder.dim(&last));
    builder.code.clamp(offset, first, last)
}
