//! The GEMM micro-kernel: a sum of rank-1 updates of MR x NR accumulators in registers.
//!
//! ```text
//! for k in the block of KC {
//!   b = NR columns of rhs[k], in vectors
//!   for r < MR, unrolled { sums[r] += broadcast(lhs[r, k]) * b }
//! }
//! ```

use gradfuse_ir::kernel::{
    Expression, MemoryId, Register, Statement, StoreMode, Variable, VectorType,
};
use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{BinaryOp, Comparison, Dim};
use itertools::{Itertools, chain, iproduct, izip};

use crate::emit::KernelBuilder;
use crate::host::schedule::MicroKernel;

impl MicroKernel {
    /// A tile that the rows cut short runs in halves, whose spare rows repeat the last one.
    pub(super) fn emit(&self, builder: &mut KernelBuilder, sums: Sums) {
        let [start, count, whole, last] =
            [self.tiles.start(), self.tiles.length(), self.tile.mr.into(), &self.m.extent - 1]
                .map(|dim| builder.dim(&dim));
        let rows_from = |builder: &mut KernelBuilder, start, rows: i64| {
            let numbers = (0..rows).map(|number| builder.code.index(number)).collect_vec();
            numbers.into_iter().map(|number| builder.code.add(start, number)).collect_vec()
        };
        let is_whole = builder.code.compare(Comparison::Eq, count, whole);
        builder.code.open_if(is_whole);
        let rows = rows_from(builder, start, self.tile.mr);
        self.emit_sums(builder, &rows, sums);
        builder.code.close();
        if self.tiles.is_exact() {
            return;
        }

        let half = (self.tile.mr + 1) / 2;
        let [zero, width] = [0, self.tile.nr()].map(|it| builder.code.index(it));
        let rest = builder.code.select(is_whole, zero, count);
        let done = builder.code.open_loop(zero, rest, half as u32);
        let (start, skipped) = (builder.code.add(start, done), builder.code.multiply(done, width));
        let rows = rows_from(builder, start, half).into_iter();
        let rows = rows.map(|row| builder.code.binary(BinaryOp::Min, row, last)).collect_vec();
        let origin = builder.code.add(sums.origin, skipped);
        self.emit_sums(builder, &rows, Sums { origin, ..sums });
        builder.code.close();
    }

    fn emit_sums(&self, builder: &mut KernelBuilder, rows: &[Register], sums: Sums) {
        let ty = VectorType { dtype: self.dtype, lanes: self.tile.lanes as u32 };
        let zero = builder.code.constant(0.into(), ty.dtype);
        let zeros = builder.code.splat(zero, ty.lanes);
        let accumulators = iproduct!(rows, 0..self.tile.vectors);
        let accumulators = accumulators.map(|_| builder.code.variable(zeros)).collect_vec();

        let (_, outer) = self.kc[0].open(builder);
        builder.bind_digits(&self.outer_k, outer);
        let (_, k) = self.kc[1].open(builder);
        builder.bind(&self.k, k);
        self.emit_update(builder, rows, &accumulators, ty);
        sums.prefetchers.iter().flatten().for_each(|it| it.advance(builder));
        (0..2).for_each(|_| builder.code.close());

        for (number, accumulator) in (0..).zip(accumulators) {
            let code = &mut builder.code;
            let (memory, within) = (sums.memory, code.index(number * self.tile.lanes));
            let offset = code.add(sums.origin, within);
            let (sum, held) =
                (code.read(accumulator), code.pinned(Expression::Load { memory, offset }, ty));
            let both = code.add(held, sum);
            let value = code.select(sums.is_first, sum, both);
            code.push(Statement::Store { memory, offset, value, mode: StoreMode::Whole });
        }
    }

    fn emit_update(
        &self,
        builder: &mut KernelBuilder,
        rows: &[Register],
        accumulators: &[Variable],
        ty: VectorType,
    ) {
        let Self { lhs, rhs, .. } = self;
        let load = |builder: &mut KernelBuilder, buffer, parts: [Register; 2], ty| {
            let offset = builder.code.add(parts[0], parts[1]);
            let (memory, offset) = builder.address(buffer, offset);
            builder.code.pinned(Expression::Load { memory, offset }, ty)
        };
        let [left, right] = [lhs, rhs].map(|it| builder.context.buffer(it.buffer).dtype);
        let stored = VectorType { dtype: right, lanes: ty.lanes * self.group as u32 };
        // Bytes are multiplied as they are by bytes alone.
        let factor = if left.size() == 1 { right } else { left };
        let streams =
            chain([rhs.flat()], &self.later_streams).map(|it| builder.dim(it)).collect_vec();
        let in_stream = self.tile.vectors / streams.len() as i64;
        let vectors = iproduct!(streams, 0..in_stream).map(|(first, number)| {
            let within = builder.code.index(number * i64::from(stored.lanes));
            let vector = load(builder, rhs.buffer, [first, within], stored);
            builder.code.cast(vector, factor)
        });
        let vectors = vectors.collect_vec();

        let (own, shared) =
            lhs.flat().partition(|term| Dim::from(term.clone()).depends_on(&self.m));
        let shared = builder.dim(&shared);
        for (&row, accumulators) in izip!(rows, accumulators.chunks(vectors.len())) {
            builder.bind(&self.m, row);
            let own = builder.dim(&own);
            let terms = VectorType { dtype: left, lanes: self.group as u32 };
            let terms = load(builder, lhs.buffer, [own, shared], terms);
            let sums = izip!(accumulators, &vectors).map(|(&accumulator, &vector)| {
                let held = builder.code.read(accumulator);
                let sum = match self.group {
                    1 => builder.code.mul_add(terms, vector, held),
                    _ => builder.code.dot_add([terms, vector], held, self.is_narrow),
                };
                builder.code.push(Statement::Assign(accumulator, sum));
                sum
            });
            // LLVM may otherwise load the elements of all rows first, and spill sums to hold them.
            for sum in sums.collect_vec() {
                builder.code.push(Statement::Complete(sum));
            }
        }
    }
}

/// Where a tile's sums go.
#[derive(Clone, Copy)]
pub(super) struct Sums {
    pub memory: MemoryId,
    pub origin: Register,
    /// In later blocks of K they are added to what is there.
    pub is_first: Register,
    pub prefetchers: [Option<Prefetcher>; 2],
}

/// Fetches what comes next evenly, a few elements for each k of each tile.
#[derive(Clone, Copy)]
pub(super) struct Prefetcher {
    buffer: BufferId,
    offset: Variable,
    pace: Register,
}

impl Prefetcher {
    pub fn new(builder: &mut KernelBuilder, buffer: BufferId, start: Register, pace: &Dim) -> Self {
        Self { buffer, pace: builder.dim(pace), offset: builder.code.variable(start) }
    }

    fn advance(self, builder: &mut KernelBuilder) {
        let current = builder.code.read(self.offset);
        builder.prefetch(self.buffer, current);
        let next = builder.code.add(current, self.pace);
        builder.code.push(Statement::Assign(self.offset, next));
    }
}
