//! Register pressure. A thread issues the loads of all its points before it uses any, so a nest with
//! many loads, such as a stencil, must give each thread few points.
//!
//! ```text
//! a norm's gradient, 4 loads: 4 vectors of 4      a 5x5 depthwise convolution, 50 loads: 1 vector of 2
//! ```

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{DType, Dim, ReduceOp};
use itertools::Itertools;

use super::Placement;
use crate::emit::TERMS_PER_BLOCK;
use crate::gpu::alignment::moving_accesses;
use crate::gpu::schedule::ThreadMapping;
use crate::loop_ir::{Context, Nest, Stmt, points_of};
use crate::target::Gpu;
use crate::target::gpu::{
    BASE_REGISTERS, COST_PER_REGISTER, DATA_REGISTERS, LARGE_BLOCK, REGISTER_BYTES,
    REGISTER_MARGIN, STREAM_REGISTERS,
};

/// The most points of the innermost loop whose data a thread can hold. It is a power of two.
pub(super) fn most_points(
    nest: &Nest,
    context: &Context,
    is_on_chip: impl Fn(BufferId) -> bool,
) -> u32 {
    let moving = nest.loads().filter(|load| {
        !is_on_chip(load.buffer) && nest.loops.last().is_some_and(|it| load.flat().depends_on(it))
    });
    let loads = moving.unique().map(|load| context.buffer(load.buffer).dtype.size());
    let accumulators = nest.stmts.iter().map(|stmt| accumulator_bytes(stmt, nest));
    let bytes: usize = loads.chain(accumulators).sum();
    1 << (DATA_REGISTERS * REGISTER_BYTES / bytes.max(1)).max(1).ilog2()
}

/// An estimate of the registers that each thread of a kernel has in use.
pub(super) struct Budget {
    used: u32,
    limit: u32,
}

impl Budget {
    /// With the loads that are hoisted out of these nests, and the arithmetic of the largest.
    pub fn of(nests: &[(&Nest, &ThreadMapping)], threads: u32, placement: &Placement) -> Self {
        let loads = nests.iter().flat_map(|(nest, mapping)| {
            let moving = nest.loops.last().into_iter().flat_map(|it| moving_accesses(nest, it));
            moving.filter(|it| placement.is_read_only(it.buffer)).map(|it| {
                let vectors = of_vectors(mapping, placement.context.buffer(it.buffer).dtype);
                (it.buffer, vectors + STREAM_REGISTERS)
            })
        });
        let loads: u32 = loads.into_grouping_map().max().values().sum();
        let arithmetic = nests.iter().map(|(nest, it)| nest.cost() / COST_PER_REGISTER * it.lanes);
        let used = BASE_REGISTERS + loads + arithmetic.max().unwrap_or(0);
        Self { used, limit: limit_for(threads, placement.gpu) }
    }

    /// Tells whether there are so many left.
    pub fn take(&mut self, registers: u32) -> bool {
        let fits = self.used + registers <= self.limit;
        self.used += if fits { registers } else { 0 };
        fits
    }

    /// Whether an SM surely has the registers for so many threads.
    pub fn allows(&self, threads: u32, gpu: &Gpu) -> bool {
        self.used + REGISTER_MARGIN <= limit_for(threads, gpu)
    }
}

fn limit_for(threads: u32, gpu: &Gpu) -> u32 {
    (gpu.registers / threads).min(gpu.thread_registers)
}

/// The registers of a thread's unrolled vectors of one buffer. ptxas keeps halves unpacked.
pub(super) fn of_vectors(mapping: &ThreadMapping, dtype: DType) -> u32 {
    mapping.unrolled.unwrap_or(0) * mapping.lanes * dtype.size().div_ceil(REGISTER_BYTES) as u32
}

/// A sum of f32 has a second accumulator, in f64, if a thread may have many of its terms.
fn accumulator_bytes(stmt: &Stmt, nest: &Nest) -> usize {
    let Some(op) = stmt.sink.combiner() else { return 0 };
    let terms: Dim = nest.loops.iter().filter(|it| stmt.reduces(it)).map(|it| &it.extent).product();
    let is_long = terms.range().1 > TERMS_PER_BLOCK.into()
        && points_of(&nest.loops).range().1 > (TERMS_PER_BLOCK * LARGE_BLOCK).into();
    let is_blocked = op == ReduceOp::Sum && stmt.dtype() == DType::F32 && is_long;
    stmt.dtype().size() + if is_blocked { DType::F64.size() } else { 0 }
}
