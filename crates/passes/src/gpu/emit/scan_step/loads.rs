//! Where a step finds what it reads: in a register, in what another thread has published, or in memory.

use gradfuse_ir::kernel::{Expression, Predicated, Register, VectorType};
use gradfuse_ir::{BinaryOp, DType};

use super::threads::{Slot, within};
use super::{Held, StepEmitter, StepState, readable};
use crate::emit::{KernelBuilder, Loader, VectorIteration};
use crate::gpu::schedule::step::{Axes, StepResult, moving};
use crate::loop_ir::Access;

/// For one slot of a statement.
pub(super) struct StepLoader<'e> {
    pub state: &'e StepState<'e>,
    pub axes: &'e Axes,
    pub slot: Slot,
}

impl Loader for StepLoader<'_> {
    fn iteration(&self) -> VectorIteration<'_> {
        VectorIteration::POINT
    }

    fn load(&self, builder: &mut KernelBuilder, access: &Access) -> Register {
        let found = self.find(builder, access);
        builder.code.cast(found, builder.context.buffer(access.buffer).dtype)
    }
}

impl StepLoader<'_> {
    fn find(&self, builder: &mut KernelBuilder, access: &Access) -> Register {
        let (state, step) = (self.state, self.state.step);
        let among = |loads: &[(Access, Axes)]| loads.iter().position(|(own, _)| own == access);
        let slot = within(self.slot, &moving(access, self.axes));
        if let Some(number) = among(&step.invariant) {
            return state.invariant[&(number, slot)];
        }
        if let Some(number) = among(&step.prefetched) {
            return state.held[&(Held::Current(number), slot)];
        }
        let Some(number) = step.writer(access.buffer) else {
            return self.in_memory(builder, access);
        };
        let (writer, held) = (&step.stmts[number], readable(&step.stmts[number], number));
        if step.is_own(access, writer) {
            return state.held[&(held, within(self.slot, &writer.kept()))];
        }
        let is_used = self.is_used(builder, access);
        let position = builder.dim(&step.read_position(access, writer));
        let offset = state.in_half(builder, writer.published.expect("others read it"), position);
        let load = Expression::PredicatedLoad(Predicated {
            memory: state.shared[&held],
            offset,
            steps: None,
            condition: is_used,
        });
        builder.code.within(state.epoch, load, loaded(writer.stmt.dtype()))
    }

    fn in_memory(&self, builder: &mut KernelBuilder, access: &Access) -> Register {
        let is_used = self.is_used(builder, access);
        let load = Expression::PredicatedLoad(self.state.address(builder, access, is_used));
        builder.code.pinned(load, loaded(builder.context.buffer(access.buffer).dtype))
    }

    /// Also binds the indices of the axes.
    fn is_used(&self, builder: &mut KernelBuilder, access: &Access) -> Register {
        let has_point = self.state.threads.enter(builder, self.axes, self.slot);
        let tests = access.guards.iter().map(|it| VectorIteration::POINT.holds(builder, it));
        let tests = tests.collect();
        builder.code.combine(BinaryOp::And, has_point, tests)
    }
}

impl StepEmitter<'_, '_> {
    pub(super) fn load_invariants_and_carries(&mut self) {
        let step = self.state.step;
        for (number, (access, axes)) in step.invariant.iter().enumerate() {
            let loaded = self.each_slot(access, axes).into_iter();
            self.state.invariant.extend(loaded.map(|(slot, value)| ((number, slot), value)));
        }
        for (number, own) in
            step.stmts.iter().enumerate().filter(|(_, it)| it.result == StepResult::Carry)
        {
            let first = Access::new(own.target().buffer, vec![step.first_offset(own)]);
            for (slot, value) in self.each_slot(&first, &own.kept()) {
                let value = self.builder.code.cast(value, own.stmt.dtype());
                self.state.held.insert((Held::Carried(number), slot), value);
            }
        }
    }

    /// Starts the loads of the step that the time is bound to.
    pub(super) fn prefetch(&mut self, held: fn(usize) -> Held) {
        for (number, (access, axes)) in self.state.step.prefetched.iter().enumerate() {
            let loaded = self.each_slot(access, axes).into_iter();
            self.state.held.extend(loaded.map(|(slot, value)| ((held(number), slot), value)));
        }
    }

    /// Makes a phase's loads of shared memory before its shuffles, which no load may pass.
    pub(super) fn read_published(&mut self, phase: u32) {
        let (state, step) = (&self.state, self.state.step);
        for own in step.stmts.iter().filter(|it| it.phase == phase && it.stmt.is_affine()) {
            let is_published = |it: &&Access| {
                step.writer(it.buffer).is_some_and(|at| !step.is_own(it, &step.stmts[at]))
            };
            for slot in state.threads.grid.slots(&own.axes) {
                let loader = StepLoader { state, axes: &own.axes, slot };
                own.stmt
                    .exprs
                    .loads()
                    .filter(is_published)
                    .for_each(|it| _ = loader.load(self.builder, it));
            }
        }
    }

    fn each_slot(&mut self, access: &Access, axes: &Axes) -> Vec<(Slot, Register)> {
        let state = &self.state;
        let load = |slot| (slot, StepLoader { state, axes, slot }.in_memory(self.builder, access));
        state.threads.grid.slots(axes).into_iter().map(load).collect()
    }
}

/// A bool stays an integer until it is used, so that nothing waits for its load.
fn loaded(dtype: DType) -> VectorType {
    VectorType::scalar(if dtype == DType::Bool { DType::I32 } else { dtype })
}
