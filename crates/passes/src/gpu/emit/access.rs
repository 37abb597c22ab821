//! Loads and stores. A thread touches only the elements that it uses, since any other could be
//! unwritten, or in the hands of another thread.

use std::cell::RefCell;

use gradfuse_ir::kernel::{Expression, MemoryId, Register, Statement, StoreMode, VectorType};
use gradfuse_ir::{BinaryOp, Comparison, DType, UnaryOp};
use itertools::Itertools;

use super::hoist::{Destination, HoistScope};
use crate::emit::{Code, KernelBuilder, LaneValues, Loader, VectorIteration};
use crate::gpu::alignment::is_aligned;
use crate::gpu::schedule::Peel;
use crate::loop_ir::{Access, Role, Sink};

pub(super) struct GpuLoader<'n> {
    iteration: VectorIteration<'n>,
    /// Without one, loads stay where they are used.
    scope: Option<&'n HoistScope>,
    /// That of the loop whose middle this is.
    peel: Option<&'n Peel>,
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
        Self::in_scope(iteration, None, None)
    }

    pub fn in_scope(
        iteration: VectorIteration<'n>,
        scope: Option<&'n HoistScope>,
        peel: Option<&'n Peel>,
    ) -> Self {
        Self { iteration, scope, peel, loaded: RefCell::default() }
    }

    pub fn is_aligned(&self, access: &Access) -> bool {
        let (offset, VectorIteration { index, lanes, .. }) = (access.flat(), self.iteration);
        index.is_none_or(|index| is_aligned(offset, index, lanes))
            || self.peel.is_some_and(|peel| peel.tested.contains(offset))
    }

    /// Whether an access turns out to be aligned, if that is worth a branch.
    pub fn test_alignment(&self, builder: &mut KernelBuilder, access: &Access) -> Option<Register> {
        let peel = self.peel.filter(|peel| peel.likely_aligned.contains(access.flat()))?;
        let start = access.flat().with_index(&peel.index, &0.into());
        let (slack, zero) =
            (builder.dim(&start.modulo(i64::from(peel.lanes))), builder.code.index(0));
        Some(builder.code.compare(Comparison::Eq, slack, zero))
    }

    /// Gives later loads of this element a value that is in registers.
    pub fn provide(&self, access: &Access, value: Register) {
        self.loaded.borrow_mut().push((access.clone(), value));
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
            LaneValues::Pattern(base, _)
                if is_whole && let Some(is_aligned) = self.test_alignment(builder, access) =>
            {
                let ((memory, offset), code) =
                    (builder.address(access.buffer, base), &mut builder.code);
                let ty = VectorType { dtype, lanes: iteration.lanes };
                let load = |code: &mut Code, is_used| {
                    read_anywhere(code, memory, offset, ty, is_aligned, is_used)
                };
                let Some(Destination { depth, condition }) = destination else {
                    return load(code, is_used);
                };
                let is_used = code.binary(BinaryOp::And, condition, is_used);
                return code.once_by(depth, is_used, Expression::Load { memory, offset }, ty, load);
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

/// Loads a vector at once if it `is_aligned`, and otherwise lane by lane.
fn read_anywhere(
    code: &mut Code,
    memory: MemoryId,
    offset: Register,
    ty: VectorType,
    is_aligned: Register,
    is_used: Register,
) -> Register {
    let zero = code.constant(0.into(), ty.dtype);
    let zeros = code.splat(zero, ty.lanes);
    let result = code.variable(zeros);
    code.open_if(is_used);
    for (condition, is_aligned) in branches(code, is_aligned) {
        code.open_if(condition);
        let value = if is_aligned {
            read(code, memory, offset, ty)
        } else {
            let lanes = (0..ty.lanes).map(|lane| {
                let distance = code.index(lane);
                let offset = code.add(offset, distance);
                read(code, memory, offset, VectorType::scalar(ty.dtype))
            });
            let lanes = lanes.collect();
            code.joined(lanes)
        };
        code.push(Statement::Assign(result, value));
        code.close();
    }
    code.close();
    code.read(result)
}

/// The conditions of an `if` and its `else`, each with the value that `condition` has there.
fn branches(code: &mut Code, condition: Register) -> [(Register, bool); 2] {
    [(condition, true), (code.unary(UnaryOp::Not, condition), false)]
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
pub(super) fn store_anywhere(
    builder: &mut KernelBuilder,
    sink: &Sink,
    loader: &GpuLoader,
    value: Register,
) {
    let Some(to) = sink.target() else { return };
    let is_aligned = match loader.is_aligned(to) {
        true => builder.code.truth(),
        false => (loader.test_alignment(builder, to))
            .unwrap_or_else(|| builder.code.constant(false.into(), DType::Bool)),
    };
    for (condition, is_aligned) in branches(&mut builder.code, is_aligned) {
        if builder.code.integer(condition) != Some(0) {
            builder.code.open_if(condition);
            (if is_aligned { store } else { store_lanes })(builder, sink, loader.iteration, value);
            builder.code.close();
        }
    }
}

fn store_lanes(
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
