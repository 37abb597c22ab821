//! What the threads of a block have in common: barriers, and shared scratch to pass values through.
//!
//! A barrier goes between two nests of which one writes a buffer that the other touches.

use std::collections::HashMap;

use gradfuse_ir::DType;
use gradfuse_ir::kernel::{MemoryId, Statement, Variable};
use gradfuse_ir::plan::BufferId;

use super::hoist::HoistScope;
use crate::emit::KernelBuilder;
use crate::gpu::schedule::step::StepSchedule;
use crate::gpu::schedule::{BlockShape, HeldBuffer};
use crate::loop_ir::Footprint;

pub(super) struct ThreadBlock<'c> {
    pub builder: KernelBuilder<'c>,
    pub shape: BlockShape,
    /// What other threads may still be reading or writing.
    pub in_flight: Footprint,
    /// `None` outside the rows, and inside scans.
    pub scope: Option<HoistScope>,
    pub steps: &'c [StepSchedule],
    /// The elements of buffers in registers, by a thread's iteration.
    pub held: HashMap<BufferId, Vec<Variable>>,
    scratch: HashMap<Exchange, MemoryId>,
}

/// What threads pass to each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Exchange {
    Values(DType),
    Offsets,
}

impl<'c> ThreadBlock<'c> {
    pub fn new(builder: KernelBuilder<'c>, shape: BlockShape, steps: &'c [StepSchedule]) -> Self {
        let (in_flight, held, scratch) = Default::default();
        Self { builder, shape, in_flight, scope: None, steps, held, scratch }
    }

    pub fn hold(&mut self, held: &HeldBuffer) {
        let (dtype, code) =
            (self.builder.context.buffer(held.buffer).dtype, &mut self.builder.code);
        let zero = code.constant(0.into(), dtype);
        let variables = held.mapping.unrolled_lanes().into_iter().flatten().map(|lanes| {
            let zeros = code.splat(zero, lanes);
            code.variable(zeros)
        });
        self.held.insert(held.buffer, variables.collect());
    }

    pub fn barrier(&mut self) {
        self.builder.code.push(Statement::Barrier);
    }

    /// Waits until the row's threads have finished all that came before.
    pub fn synchronize(&mut self) {
        if !std::mem::take(&mut self.in_flight).is_empty() && self.shape.threads_per_row > 1 {
            self.barrier();
        }
    }

    pub fn synchronize_for(&mut self, next: &Footprint) {
        if self.in_flight.conflicts_with(next) {
            self.synchronize();
        }
    }

    /// Shared memory with one element for each thread. Each use must end with a barrier.
    pub fn shared_scratch(&mut self, exchange: Exchange) -> MemoryId {
        let dtype = match exchange {
            Exchange::Values(dtype) => dtype,
            Exchange::Offsets => DType::I64,
        };
        *self
            .scratch
            .entry(exchange)
            .or_insert_with(|| self.builder.local(dtype, self.shape.threads()))
    }
}
