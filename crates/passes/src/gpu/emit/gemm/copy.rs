//! The global-to-shared copy of an operand's tile, by `cp.async` or through the registers of all
//! threads. Padding and the edges of the matrix load as zeros.

use gradfuse_ir::kernel::{Expression, MemoryId, Register, Statement, VectorType};
use gradfuse_ir::{BinaryOp, Comparison, DType, Dim};
use itertools::iproduct;

use super::Stage;
use super::axis::{Counter, index_type, value_as};
use crate::emit::KernelBuilder;
use crate::gpu::emit::access::write;
use crate::gpu::schedule::{FusedAxis, Gemm, Operand, SharedTile};
use crate::target::gpu::WARP;

pub(super) struct TileCopy<'g> {
    operand: &'g Operand,
    tile: SharedTile,
    lanes: u32,
    /// The thread loads a vector at each of these k, in each of these lines of the tile.
    ks: Vec<Dim>,
    lines: Vec<Dim>,
    first_line: Register,
    /// For each of `ks`.
    counters: Vec<Counter>,
}

/// A vector of an operand, which counts as zeros unless it `is_used`.
struct Source {
    memory: MemoryId,
    offset: Register,
    is_used: Register,
}

impl<'g> TileCopy<'g> {
    /// For the operand at `side`, whose first tile starts at this line and this k.
    pub fn new(
        builder: &mut KernelBuilder,
        gemm: &'g Gemm,
        side: usize,
        first_line: Register,
        first_k: Register,
    ) -> Self {
        let (operand, tile, lanes) =
            (&gemm.operands[side], gemm.shared_tiles[side], gemm.copies[side].lanes);
        let [length, width] = operand.oriented([tile.k, tile.lines]);
        let side_by_side = (length / lanes).min(WARP);
        let (across, along) = gemm.grid.thread_at(side_by_side);
        let strided = |first: Dim, end: u32, step: u32| -> Vec<Dim> {
            (0..end).step_by(step as usize).map(|distance| &first + i64::from(distance)).collect()
        };
        let along = strided(along * i64::from(lanes), length, side_by_side * lanes);
        let across = strided(across, width, gemm.grid.threads / side_by_side);
        let [ks, lines] = operand.oriented([along, across]);
        let counter = |k| {
            let k = builder.dim(k);
            let start = builder.code.add(first_k, k);
            operand.k.counter(builder, start, tile.k)
        };
        let counters = ks.iter().map(counter).collect();
        Self { operand, tile, lanes, ks, lines, first_line, counters }
    }

    /// Loads the thread's part of the next tile, if it `exists`.
    pub fn load(&self, builder: &mut KernelBuilder, exists: Register) -> Vec<Register> {
        let dtype = builder.context.buffer(self.operand.buffer).dtype;
        let (ty, mut vectors) = (VectorType { dtype, lanes: self.lanes }, Vec::new());
        self.advance(builder, exists, |builder, Source { memory, offset, is_used }, _| {
            vectors.push(builder.code.only_if(is_used, Expression::Load { memory, offset }, ty));
        });
        vectors
    }

    /// Starts to copy the thread's part of the next tile, which must exist.
    pub fn start_async(&self, builder: &mut KernelBuilder, stage: Stage) {
        let exists = builder.code.truth();
        self.advance(builder, exists, |builder, Source { memory, offset, is_used }, within| {
            let (to, from) = ((stage.memory, stage.offset(builder, &within)), (memory, offset));
            builder.code.push(Statement::AsyncCopy {
                to,
                from,
                lanes: self.lanes,
                condition: is_used,
            });
        });
    }

    /// Visits each of the thread's vectors of the next tile, with its offset in shared memory.
    fn advance(
        &self,
        builder: &mut KernelBuilder,
        exists: Register,
        mut visit: impl FnMut(&mut KernelBuilder, Source, Dim),
    ) {
        let Self { operand, tile, .. } = *self;
        for (k, counter) in self.ks.iter().zip(&self.counters) {
            operand.k.take(builder, counter, tile.k);
            let has_k = operand.k.is_inside(builder, tile.k);
            let has_k = builder.code.binary(BinaryOp::And, exists, has_k);
            for line in &self.lines {
                let (within, line) = (tile.offset(line, k), builder.dim(line));
                let line = builder.code.add(self.first_line, line);
                let has_line = operand.lines.enter(builder, line, tile.lines);
                let is_wanted = builder.code.binary(BinaryOp::And, has_k, has_line);
                let source = operand.source(builder, is_wanted);
                visit(builder, source, within);
            }
        }
    }

    pub fn store(&self, builder: &mut KernelBuilder, vectors: Vec<Register>, stage: Stage) {
        let transposes = self.operand.is_k_major != self.tile.is_k_major();
        for ((k, line), vector) in iproduct!(&self.ks, &self.lines).zip(vectors) {
            let vector = builder.code.cast(vector, stage.dtype);
            for lane in 0..if transposes { self.lanes } else { 1 } {
                let value = if transposes { builder.code.lane(vector, lane) } else { vector };
                let offset = stage.offset(builder, &self.tile.offset(line, &(k + i64::from(lane))));
                write(&mut builder.code, stage.memory, offset, value);
            }
        }
    }
}

impl Operand {
    /// From K and the lines to the direction of its loads and the other one, or back.
    fn oriented<T>(&self, [first, second]: [T; 2]) -> [T; 2] {
        if self.is_k_major { [first, second] } else { [second, first] }
    }

    /// The elements from where the digits are. They are used if `is_wanted` and the guards hold.
    ///
    /// What depends on the line is kept apart from what depends on k. So the former leaves the main
    /// loop, and all lines share the latter.
    fn source(&self, builder: &mut KernelBuilder, is_wanted: Register) -> Source {
        let tests = self.guards.iter().map(|guard| self.holds(builder, guard)).collect();
        let is_used = builder.code.combine(BinaryOp::And, is_wanted, tests);
        let buffer = builder.context.buffer(self.buffer);
        // The parts may wrap around, but their sum is right wherever it is used.
        let (dtype, parts) = (index_type(&buffer.elements()), self.parts(&self.offset));
        let [of_line, of_k] = parts.map(|part| value_as(builder, &part, dtype));
        let offset = builder.code.add(of_line, of_k);
        let offset = builder.code.cast(offset, DType::I64);
        let (memory, offset) = builder.address(self.buffer, offset);
        Source { memory, offset, is_used }
    }

    fn holds(&self, builder: &mut KernelBuilder, guard: &Dim) -> Register {
        let [of_line, of_k] = self.parts(guard);
        // The guards at the two ends of a padded axis then share a register for each line.
        let (comparison, sides) = match of_line.terms().first() {
            Some(term) if term.coefficient < 0 => (Comparison::Le, [-of_line, of_k]),
            _ => (Comparison::Ge, [of_line, -of_k]),
        };
        let dtype = index_type(&sides[0]).max(index_type(&sides[1]));
        let [of_line, bound] = sides.map(|side| value_as(builder, &side, dtype));
        builder.code.compare(comparison, of_line, bound)
    }

    /// The part of a dim that moves with the lines and not with K, and the rest.
    fn parts(&self, dim: &Dim) -> [Dim; 2] {
        let moves = |part: &Dim, axis: &FusedAxis| axis.digits.iter().any(|it| part.depends_on(it));
        let parts = dim.partition(|term| {
            let part = term.clone().into();
            moves(&part, &self.lines) && !moves(&part, &self.k)
        });
        parts.into()
    }
}
