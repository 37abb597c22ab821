//! A block's main loop along K. It is software-pipelined over a ring of stages in shared memory, so
//! each iteration needs one barrier.
//!
//! ```text
//! for i {
//!   start the `cp.async` of tile i + stages - 1, into the stage that iteration i - 1 has read
//!   load tile i + 1 of any other operand into registers
//!   multiply tile i
//!   store those registers; wait for the `cp.async` of tile i + 1; barrier
//! }
//! ```

use gradfuse_ir::kernel::{Register, Statement, Variable};
use gradfuse_ir::{Comparison, Dim};
use itertools::Itertools;

use super::Stage;
use super::copy::TileCopy;
use crate::emit::KernelBuilder;
use crate::gpu::schedule::Gemm;

/// The copies of both operands. Each must be asked for its tiles in order.
struct Pipeline<'g> {
    asynchronous: Vec<TileCopy<'g>>,
    through_registers: Vec<TileCopy<'g>>,
    stages: u32,
    iterations: Register,
}

impl Gemm {
    /// Gives the thread's sums, for the tile that starts at `corner`.
    pub(super) fn main_loop(
        &self,
        builder: &mut KernelBuilder,
        corner: [Register; 2],
        stage: Stage,
    ) -> Vec<Variable> {
        let pipeline = self.pipeline(builder, corner);
        let [zero, one, ahead, size] =
            [0, 1, self.stages - 1, self.shared_tiles[1].end()].map(|it| builder.code.index(it));
        let early = builder.code.open_loop(zero, ahead, 1);
        let start = builder.code.multiply(early, size);
        pipeline.start_async(builder, early, Stage { start, ..stage });
        builder.code.close();
        let vectors = pipeline.load(builder, zero);
        pipeline.finish(builder, vectors, stage);

        let sums = self.atom().accumulators(self, &mut builder.code);
        let code = &mut builder.code;
        let (last, ring) = (code.multiply(ahead, size), code.variable(zero));
        let iteration = code.open_loop(zero, pipeline.iterations, 1);
        let present = code.read(ring);
        let [is_first, is_last] =
            [zero, last].map(|end| code.compare(Comparison::Eq, present, end));
        let (before, after) = (code.subtract(present, size), code.add(present, size));
        let (free, coming) =
            (code.select(is_first, last, before), code.select(is_last, zero, after));
        code.push(Statement::Assign(ring, coming));
        let [free, present, coming] = [free, present, coming].map(|start| Stage { start, ..stage });
        let [next, furthest] = [one, ahead].map(|distance| code.add(iteration, distance));

        pipeline.start_async(builder, furthest, free);
        let vectors = pipeline.load(builder, next);
        self.atom().multiply(self, builder, present, &sums);
        pipeline.finish(builder, vectors, coming);
        builder.code.close();
        sums
    }

    fn pipeline(&self, builder: &mut KernelBuilder, corner: [Register; 2]) -> Pipeline<'_> {
        let (step, part) = (i64::from(self.shared_tiles[0].k), Dim::from(&self.part));
        let all_iterations = self.k.ceil_div(step);
        let [first, end] = [part.clone(), part + 1].map(|part| match self.part.extent.is(1) {
            true => part.with_index(&self.part, &0.into()) * &all_iterations,
            false => (part * &all_iterations).floor_div(&self.part.extent),
        });
        let [first_k, iterations] = [&first * step, end - first].map(|it| builder.dim(&it));
        let [asynchronous, through_registers] = [true, false].map(|is_async| {
            let sides = (0..2).filter(|&side| self.copies[side].is_async == is_async);
            sides.map(|side| TileCopy::new(builder, self, side, corner[side], first_k)).collect()
        });
        Pipeline { asynchronous, through_registers, stages: self.stages, iterations }
    }
}

impl Pipeline<'_> {
    /// Past the last tile the group is empty. So the count of each wait stays right, and no copy is
    /// in flight when the epilogue takes the stages over.
    fn start_async(&self, builder: &mut KernelBuilder, iteration: Register, stage: Stage) {
        if self.asynchronous.is_empty() {
            return;
        }
        let exists = builder.code.compare(Comparison::Lt, iteration, self.iterations);
        builder.code.open_if(exists);
        self.asynchronous.iter().for_each(|copy| copy.start_async(builder, stage));
        builder.code.close();
        builder.code.push(Statement::CommitCopies);
    }

    fn load(&self, builder: &mut KernelBuilder, iteration: Register) -> Vec<Vec<Register>> {
        let exists = builder.code.compare(Comparison::Lt, iteration, self.iterations);
        self.through_registers.iter().map(|copy| copy.load(builder, exists)).collect()
    }

    /// After this, the whole block can read the next tiles in `stage`.
    fn finish(&self, builder: &mut KernelBuilder, vectors: Vec<Vec<Register>>, stage: Stage) {
        for (copy, vectors) in self.through_registers.iter().zip_eq(vectors) {
            copy.store(builder, vectors, stage);
        }
        if !self.asynchronous.is_empty() {
            builder.code.push(Statement::AwaitCopies(self.stages - 2));
        }
        builder.code.push(Statement::Barrier);
    }
}
