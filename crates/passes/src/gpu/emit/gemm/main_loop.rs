//! A block's main loop along K. It is software-pipelined over two stages of shared memory, so each
//! iteration needs one barrier.

use gradfuse_ir::kernel::{Register, Statement, Variable};
use gradfuse_ir::{BinaryOp, Comparison, Dim};

use super::Stage;
use super::copy::TileCopy;
use crate::emit::KernelBuilder;
use crate::gpu::schedule::Gemm;

impl Gemm {
    /// Gives the thread's sums, for the tile that starts at `corner`.
    pub(super) fn main_loop(
        &self,
        builder: &mut KernelBuilder,
        corner: [Register; 2],
        stage: Stage,
    ) -> Vec<Variable> {
        let (step, part) = (i64::from(self.shared_tiles[0].k), Dim::from(&self.part));
        let all_iterations = self.k.ceil_div(step);
        let [first, end] = [part.clone(), part + 1].map(|part| match self.part.extent.is(1) {
            true => part.with_index(&self.part, &0.into()) * &all_iterations,
            false => (part * &all_iterations).floor_div(&self.part.extent),
        });
        let [first_k, iterations] = [&first * step, end - first].map(|it| builder.dim(&it));
        let copies = [0, 1].map(|side| TileCopy::new(builder, self, side, corner[side], first_k));
        let load = |builder: &mut KernelBuilder, iteration| {
            let exists = builder.code.compare(Comparison::Lt, iteration, iterations);
            copies.each_ref().map(|copy| copy.load(builder, exists))
        };
        let store = |builder: &mut KernelBuilder, vectors: [Vec<Register>; 2], stage| {
            copies.iter().zip(vectors).for_each(|(copy, it)| copy.store(builder, it, stage));
            builder.code.push(Statement::Barrier);
        };

        let [zero, one, size] = [0, 1, self.shared_tiles[1].end()].map(|it| builder.code.index(it));
        let vectors = load(builder, zero);
        store(builder, vectors, stage);
        let sums = self.atom().accumulators(self, &mut builder.code);
        let iteration = builder.code.open_loop(zero, iterations, 1);
        let next = builder.code.add(iteration, one);
        let [present, coming] = [iteration, next].map(|iteration| {
            let is_odd = builder.code.binary(BinaryOp::And, iteration, one);
            Stage { start: builder.code.multiply(is_odd, size), ..stage }
        });
        let vectors = load(builder, next);
        self.atom().multiply(self, builder, present, &sums);
        store(builder, vectors, coming);
        builder.code.close();
        sums
    }
}
