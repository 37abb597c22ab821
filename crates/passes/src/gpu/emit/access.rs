//! Loads and stores. A thread touches only the elements that it uses, since any other could be
//! unwritten, or in the hands of another thread.

use std::cell::RefCell;

use gradfuse_ir::kernel::{Expression, MemoryId, Register, Statement, StoreMode, VectorType};
use gradfuse_ir::{BinaryOp, DType, Dim};
use itertools::Itertools;

use super::hoist::{Destination, HoistScope};
use crate::emit::{Code, KernelBuilder, LaneValues, Loader, VectorIteration};
use crate::gpu::alignment::is_aligned;
use crate::loop_ir::{Access, Role, Sink};

pub(super) struct GpuLoader<'n> {
    iteration: VectorIteration<'n>,
    /// Without one, loads stay where they are used.
    scope: Option<&'n HoistScope>,
    /// Offsets that are known to be aligned, though nothing proves it.
    tested: &'n [Dim],
    /// So that the statements of a nest share a load, and all that they compute from it.
    loaded: RefCell<Vec<(Access, Register)>>,
}

impl Loader for GpuLoader<'_> {
    fn iteration(&self) -> VectorIteration<'_> {
        self.iteration
    }

    fn load(&self, builder: &mut KernelBuilder, access: &Access) -> Register {
        if let Some(&(_, known)) = self.loaded.borrow().iter().find(|(it, _)| it == access) {
            return known;
        }
        let value = self.load_anew(builder, access);
        self.loaded.borrow_mut().push((access.clone(), value));
        value
    }
}

impl<'n> GpuLoader<'n> {
    pub fn new(iteration: VectorIteration<'n>) -> Self {
        Self::in_scope(iteration, None, &[])
    }

    pub fn in_scope(
        iteration: VectorIteration<'n>,
        scope: Option<&'n HoistScope>,
        tested: &'n [Dim],
    ) -> Self {
        Self { iteration, scope, tested, loaded: RefCell::default() }
    }

    pub fn is_aligned(&self, access: &Access) -> bool {
        let (offset, VectorIteration { index, lanes, .. }) = (access.flat(), self.iteration);
        index.is_none_or(|index| is_aligned(offset, index, lanes)) || self.tested.contains(offset)
    }

    fn load_anew(&self, builder: &mut KernelBuilder, access: &Access) -> Register {
        let (iteration, dtype) = (self.iteration, builder.context.buffer(access.buffer).dtype);
        let tests = access.guards.iter().map(|guard| iteration.holds(builder, guard)).collect_vec();
        let always = builder.code.truth();
        let is_used = builder.code.combine(BinaryOp::And, always, tests);
        let is_whole = builder.code.ty(is_used).lanes == 1;
        let is_vector = |pattern: &[i64]| {
            pattern.iter().copied().eq(0..iteration.lanes.into()) && self.is_aligned(access)
        };
        let destination = self.scope.and_then(|scope| scope.destination(builder, access));
        let load = |builder: &mut KernelBuilder, is_used, offset, lanes| {
            let ((memory, offset), code) =
                (builder.address(access.buffer, offset), &mut builder.code);
            let (load, ty) = (Expression::Load { memory, offset }, VectorType { dtype, lanes });
            match destination {
                Some(Destination { depth, condition }) => {
                    let is_used = code.binary(BinaryOp::And, condition, is_used);
                    code.once(depth, is_used, load, ty)
                }
                None => code.only_if(is_used, load, ty),
            }
        };
        let (base, offsets) = match iteration.lane_values(builder, access.flat()) {
            LaneValues::Uniform(offset) if is_whole => return load(builder, is_used, offset, 1),
            LaneValues::Pattern(base, pattern) if is_whole && is_vector(&pattern) => {
                return load(builder, is_used, base, iteration.lanes);
            }
            LaneValues::Uniform(offset) => (offset, builder.code.index(0)),
            LaneValues::Pattern(base, pattern) => (base, builder.code.lanes(pattern, DType::I64)),
            LaneValues::Irregular(base, offsets) => (base, offsets),
        };
        let lanes = (0..iteration.lanes).map(|lane| {
            let [is_used, offset] = [is_used, offsets].map(|it| builder.code.lane(it, lane));
            let offset = builder.code.add(base, offset);
            load(builder, is_used, offset, 1)
        });
        let lanes = lanes.collect();
        builder.code.joined(lanes)
    }
}

/// Puts the iteration's `value` where the sink wants it.
pub(super) fn store(
    builder: &mut KernelBuilder,
    sink: &Sink,
    iteration: VectorIteration,
    value: Register,
) {
    if let Some(to) = sink.target() {
        let offset = iteration.first(builder, to.flat());
        store_at(builder, sink, offset, value);
    }
}

/// Like [`store`], where the vector may be off its alignment.
pub(super) fn store_lanes(
    builder: &mut KernelBuilder,
    sink: &Sink,
    iteration: VectorIteration,
    value: Register,
) {
    let Some(to) = sink.target() else { return };
    let first = iteration.first(builder, to.flat());
    for lane in 0..iteration.lanes {
        let (distance, value) = (builder.code.index(lane), builder.code.lane(value, lane));
        let offset = builder.code.add(first, distance);
        store_at(builder, sink, offset, value);
    }
}

/// `offset` lies in the sink's buffer.
pub(super) fn store_at(
    builder: &mut KernelBuilder,
    sink: &Sink,
    offset: Register,
    mut value: Register,
) {
    let has_memory = |to: &&Access| builder.context.buffer(to.buffer).role != Role::Forwarded;
    let Some(to) = sink.target().filter(has_memory) else { return };
    let ((memory, offset), code) = (builder.address(to.buffer, offset), &mut builder.code);
    if let Some(op) = sink.accumulation() {
        let held = read(code, memory, offset, code.ty(value));
        value = code.binary(op.combiner(), held, value);
    }
    write(code, memory, offset, value);
}

pub(super) fn write(code: &mut Code, memory: MemoryId, offset: Register, value: Register) {
    code.push(Statement::Store { memory, offset, value, mode: StoreMode::Whole });
}

pub(super) fn read(
    code: &mut Code,
    memory: MemoryId,
    offset: Register,
    ty: VectorType,
) -> Register {
    code.pinned(Expression::Load { memory, offset }, ty)
}
