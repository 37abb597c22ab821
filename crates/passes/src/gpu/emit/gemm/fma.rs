//! The MMA atom of ordinary cores: for each k, the outer product of a thread's vectors of both
//! tiles, by FMA.

use gradfuse_ir::Dim;
use gradfuse_ir::kernel::{Statement, Variable};
use itertools::{Itertools, iproduct};

use super::{EmitAtom, Fragment, Stage, zeros};
use crate::emit::{Code, KernelBuilder};
use crate::gpu::emit::access::read;
use crate::gpu::schedule::{Fma, Gemm};

impl Fma {
    /// Where the thread's vectors start along M or N.
    fn starts(&self, gemm: &Gemm, side: usize) -> Vec<Dim> {
        let place: [Dim; 2] = gemm.grid.thread_at(self.thread_grid[1]).into();
        let (length, lanes) = (gemm.tile.sides()[side], self.vector.lanes);
        let repetitions = (0..length).step_by((self.thread_grid[side] * lanes) as usize);
        repetitions.map(|first| &place[side] * i64::from(lanes) + i64::from(first)).collect()
    }
}

impl EmitAtom for Fma {
    fn accumulators(&self, gemm: &Gemm, code: &mut Code) -> Vec<Variable> {
        zeros(code, self.vector, gemm.tile.m * gemm.tile.n / gemm.grid.threads / self.vector.lanes)
    }

    fn multiply(&self, gemm: &Gemm, builder: &mut KernelBuilder, stage: Stage, sums: &[Variable]) {
        let (tiles, starts) = (gemm.shared_tiles, [0, 1].map(|side| self.starts(gemm, side)));
        let mut totals = sums.iter().map(|&sum| builder.code.read(sum)).collect_vec();
        for k in 0..i64::from(tiles[0].k) {
            let [lefts, rights] = [0, 1].map(|side| {
                let load = |line| {
                    let offset = stage.offset(builder, &tiles[side].offset(line, &k.into()));
                    read(&mut builder.code, stage.memory, offset, self.vector)
                };
                starts[side].iter().map(load).collect_vec()
            });
            let pairs = iproduct!(lefts, 0..self.vector.lanes, rights);
            for ((left, lane, right), total) in pairs.zip_eq(&mut totals) {
                let left = builder.code.lane(left, lane);
                *total = builder.code.mul_add(left, right, *total);
            }
        }
        for (&sum, total) in sums.iter().zip(totals) {
            builder.code.push(Statement::Assign(sum, total));
        }
    }

    fn fragments(&self, gemm: &Gemm, code: &mut Code, sums: &[Variable]) -> Vec<Fragment> {
        let first_row = self.starts(gemm, 0).remove(0);
        let places = iproduct!(0..i64::from(self.vector.lanes), self.starts(gemm, 1));
        let fragment = |((lane, column), &sum)| Fragment {
            row: &first_row + lane,
            column,
            value: code.read(sum),
        };
        places.zip_eq(sums).map(fragment).collect()
    }
}
