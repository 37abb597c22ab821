//! A scan's time loop with its state in registers.
//!
//! ```text
//! phase 0 of step 0
//! for t < count {
//!   start to load for step t + 2; publish; barrier
//!   the other phases of step t; store its outputs
//!   phase 0 of step t + 1
//! }
//! ```
//!
//! The loop is rotated so that its loads come just before a barrier. The assembler would otherwise
//! sink them to the end of the step, and wait for them there.
//!
//! Every thread computes every statement at all its slots, with no branch. Past the end of a loop it
//! touches no memory, and its values are never used.

mod loads;
mod reduction;
mod threads;

use std::collections::HashMap;

use gradfuse_ir::kernel::{MemoryId, Predicated, Register, Statement};
use gradfuse_ir::{BinaryOp, Comparison, DType, Dim};
use indexmap::IndexMap;
use itertools::{Itertools, izip};

use crate::emit::{Epoch, KernelBuilder, evaluate};
use crate::gpu::schedule::step::{StepResult, StepSchedule, StepStmt};
use crate::loop_ir::Access;
use loads::StepLoader;
use threads::{Slot, StepThreads};

/// What a thread holds, by the position of a statement or of a load in the schedule.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Held {
    /// What a statement has computed at this step.
    Result(usize),
    /// What it computed at the step before.
    Carried(usize),
    /// A term of its reduction across warps.
    Partial(usize),
    /// A prefetched element of this step, and of the next.
    Current(usize),
    Ahead(usize),
}

struct StepEmitter<'s, 'c> {
    builder: &'s mut KernelBuilder<'c>,
    state: StepState<'s>,
}

struct StepState<'s> {
    step: &'s StepSchedule,
    threads: StepThreads,
    /// An integer type that holds the count of steps.
    counter: DType,
    /// Which half of shared memory the step uses.
    half: Register,
    /// The phase at hand, in which each published element is loaded once.
    epoch: Epoch,
    held: IndexMap<(Held, Slot), Register>,
    invariant: HashMap<(usize, Slot), Register>,
    shared: HashMap<Held, MemoryId>,
}

/// The row has `threads`, which have work if `is_active`.
pub(super) fn emit(
    builder: &mut KernelBuilder,
    step: &StepSchedule,
    threads: u32,
    is_active: Register,
) {
    let (count, zero) = (builder.dim(&step.time.extent), builder.code.index(0));
    let has_steps = builder.code.compare(Comparison::Gt, count, zero);
    builder.code.open_if(has_steps);
    let (held, invariant, shared) = Default::default();
    let grid = step.grid.filling(threads);
    let threads = StepThreads { grid, is_active };
    let state = StepState {
        step,
        threads,
        counter: if step.time.extent.range().1 <= i32::MAX.into() {
            DType::I32
        } else {
            builder.code.ty(builder.code.narrowed(count)).dtype
        },
        half: zero,
        epoch: builder.code.epoch(),
        held,
        invariant,
        shared,
    };
    StepEmitter { builder, state }.time_loop(count);
    builder.code.close();
}

impl StepEmitter<'_, '_> {
    fn time_loop(&mut self, count: Register) {
        let zero = self.builder.code.index(0);
        self.go_to(zero, 1, count);
        self.prefetch(Held::Ahead);
        self.go_to(zero, 0, count);
        self.prefetch(Held::Current);
        self.load_invariants_and_carries();
        if self.state.threads.grid.threads() > 1 {
            // No thread may store the last carries, or reuse shared memory, while another still reads.
            self.builder.code.push(Statement::Barrier);
        }
        self.run_phase(0);

        let code = &mut self.builder.code;
        let variables =
            self.state.held.iter().map(|(&key, &first)| (key, code.variable(first))).collect_vec();
        let time = code.open_loop(zero, count, 1);
        self.state.held = variables.iter().map(|&(key, it)| (key, code.read(it))).collect();
        self.iteration(time, count);
        let code = &mut self.builder.code;
        variables
            .iter()
            .for_each(|(key, it)| code.push(Statement::Assign(*it, self.state.held[key])));
        code.close();

        self.state.held = variables.iter().map(|&(key, it)| (key, code.read(it))).collect();
        self.go_to(count, -1, count);
        self.store(StepResult::Carry, Held::Carried);
    }

    fn iteration(&mut self, time: Register, count: Register) {
        let step = self.state.step;
        let earlier = std::mem::take(&mut self.state.held);
        self.go_to(time, 2, count);
        self.prefetch(Held::Ahead);
        let mut next = std::mem::replace(&mut self.state.held, earlier);

        self.go_to(time, 0, count);
        for phase in 1..=step.barriers() {
            self.publish(phase - 1);
            self.builder.code.push(Statement::Barrier);
            self.run_phase(phase);
        }
        self.store(StepResult::Output, Held::Result);

        next.extend(self.state.held.iter().filter_map(|(&(held, slot), &value)| match held {
            Held::Result(it) if step.stmts[it].result == StepResult::Carry => {
                Some(((Held::Carried(it), slot), value))
            }
            Held::Ahead(it) => Some(((Held::Current(it), slot), value)),
            _ => None,
        }));
        self.state.held = next;
        self.go_to(time, 1, count);
        self.run_phase(0);
    }

    /// Binds the time to `distance` steps after `time`, or to the last step if there is none so late.
    fn go_to(&mut self, time: Register, distance: i64, count: Register) {
        let code = &mut self.builder.code;
        let [steps, reach, two] = [distance, distance + 1, 2].map(|it| code.index(it));
        let (pairs, latest) = (code.quotient(time, two), code.subtract(count, reach));
        self.state.half = code.remainder(time, pairs, two);
        let [time, steps, latest] =
            [time, steps, latest].map(|it| code.cast(it, self.state.counter));
        let time = if distance > 0 { code.binary(BinaryOp::Min, time, latest) } else { time };
        let time = code.add(time, steps);
        let time = code.cast(time, DType::I64);
        self.builder.bind(&self.state.step.time, time);
    }

    fn run_phase(&mut self, phase: u32) {
        self.state.epoch = self.builder.code.epoch();
        self.read_published(phase);
        for (number, own) in self.state.step.stmts.iter().enumerate() {
            let (held, values) = if own.phase == phase {
                let values = self.evaluate(own);
                let held = if own.spans_warps { Held::Partial } else { Held::Result };
                (held(number), if own.is_reduction() { self.reduce(own, values) } else { values })
            } else if own.ready_in() == phase {
                (Held::Result(number), self.combine_partials(number))
            } else {
                continue;
            };
            let slots = self.state.threads.grid.slots(&own.kept());
            self.state.held.extend(izip!(slots, values).map(|(slot, value)| ((held, slot), value)));
        }
    }

    /// Its value at each slot.
    fn evaluate(&mut self, own: &StepStmt) -> Vec<Register> {
        let at = |slot| {
            self.state.threads.enter(self.builder, &own.axes, slot);
            let loader = StepLoader { state: &self.state, axes: &own.axes, slot };
            evaluate(self.builder, &own.stmt.exprs, &loader, &[])[own.stmt.value.0]
        };
        self.state.threads.grid.slots(&own.axes).into_iter().map(at).collect()
    }

    /// Writes to shared memory what this phase has that other threads need.
    fn publish(&mut self, phase: u32) {
        let step = self.state.step;
        for (number, own) in step.stmts.iter().enumerate() {
            if own.spans_warps && own.phase == phase {
                self.publish_partials(number);
            }
            let Some(elements) = own.published.filter(|_| own.readable_in() == phase) else {
                continue;
            };
            let held = readable(own, number);
            let memory = self.builder.local(own.stmt.dtype(), 2 * elements);
            self.state.shared.insert(held, memory);
            for slot in self.state.threads.grid.slots(&own.kept()) {
                let condition = self.state.threads.enter_as_first(self.builder, &own.kept(), slot);
                let position = self.builder.dim(&step.position(own));
                let offset = self.state.in_half(self.builder, elements, position);
                let to = Predicated { memory, offset, steps: None, condition };
                self.builder
                    .code
                    .push(Statement::PredicatedStore(to, self.state.held[&(held, slot)]));
            }
        }
    }

    /// Puts the results of one kind where their statements say.
    fn store(&mut self, kind: StepResult, held: fn(usize) -> Held) {
        for (number, own) in
            self.state.step.stmts.iter().enumerate().filter(|(_, it)| it.result == kind)
        {
            for slot in self.state.threads.grid.slots(&own.kept()) {
                let condition = self.state.threads.enter_as_first(self.builder, &own.kept(), slot);
                let to = self.state.address(self.builder, own.target(), condition);
                self.builder
                    .code
                    .push(Statement::PredicatedStore(to, self.state.held[&(held(number), slot)]));
            }
        }
    }
}

impl StepState<'_> {
    /// An element that moves evenly with the time takes one instruction to find.
    fn address(
        &self,
        builder: &mut KernelBuilder,
        access: &Access,
        condition: Register,
    ) -> Predicated {
        let (time, size) = (&self.step.time, builder.context.buffer(access.buffer).dtype.size());
        let is_narrow = |stride: &Dim| {
            let (low, high) = stride.range();
            !stride.is(0) && low.saturating_neg().max(high) <= i128::from(i32::MAX) / size as i128
        };
        let stride = access
            .flat()
            .stride_along(time)
            .filter(|it| self.counter == DType::I32 && is_narrow(it));
        let start = if stride.is_some() {
            &access.flat().with_index(time, &0.into())
        } else {
            access.flat()
        };
        let steps = stride.map(|stride| {
            [time.into(), stride]
                .map(|dim| builder.dim(&dim))
                .map(|it| builder.code.cast(it, DType::I32))
        });
        let start = builder.dim(start);
        let (memory, offset) = builder.address(access.buffer, start);
        Predicated { memory, offset, steps, condition }
    }

    fn in_half(&self, builder: &mut KernelBuilder, elements: u32, position: Register) -> Register {
        let elements = builder.code.index(elements);
        let start = builder.code.multiply(self.half, elements);
        builder.code.add(start, position)
    }
}

/// What a load of the statement's buffer gives.
fn readable(own: &StepStmt, number: usize) -> Held {
    if own.result == StepResult::Carry { Held::Carried(number) } else { Held::Result(number) }
}
