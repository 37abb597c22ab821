//! The MMA atom of tensor cores: `ldmatrix` loads a warp's fragments of both tiles, and two `mma`
//! add their product to a square of 16 by 16 sums. It cannot transpose f32, so such a tile that is
//! not K-major takes plain loads.

use gradfuse_ir::kernel::{Expression, Register, Statement, Variable, VectorType};
use gradfuse_ir::{DType, Dim};
use itertools::{Itertools, iproduct};

use super::{EmitAtom, Fragment, Stage, zeros};
use crate::emit::{Code, KernelBuilder};
use crate::gpu::emit::access::read;
use crate::gpu::schedule::{Gemm, SharedLayout, TensorCore};
use crate::target::gpu::{FRAGMENT_SIDE, WARP};

/// A thread's share of half a square.
const SUMS: VectorType = VectorType { dtype: DType::F32, lanes: 4 };

impl TensorCore {
    /// Where the warp's squares start along M or N.
    fn starts(&self, gemm: &Gemm, side: usize) -> Vec<Dim> {
        let (warp, columns) = (gemm.grid.thread_at(WARP).0, i64::from(self.warp_grid[1]));
        let place = [warp.floor_div(columns), warp.modulo(columns)];
        let repetitions =
            (0..gemm.tile.sides()[side]).step_by((self.warp_grid[side] * Self::SIDE) as usize);
        repetitions.map(|first| &place[side] * i64::from(Self::SIDE) + i64::from(first)).collect()
    }

    /// One instruction's elements from `k` on, of the lines of each of the warp's squares.
    fn load(
        &self,
        gemm: &Gemm,
        builder: &mut KernelBuilder,
        stage: Stage,
        side: usize,
        k: u32,
    ) -> Vec<Register> {
        let (tile, lane) = (gemm.shared_tiles[side], gemm.grid.thread_at(WARP).1);
        let (ty, transposed) =
            (VectorType { dtype: self.dtype, lanes: self.k() / 2 }, !tile.is_k_major());
        let offset =
            |builder: &mut KernelBuilder, first: &Dim, matrix: Dim, [line, term]: [Dim; 2]| {
                // The four matrices of the right operand come in two pairs, one for each half of the square.
                let mut corner = [matrix.modulo(2), matrix.floor_div(2)];
                corner.rotate_left(side);
                let line = first + &corner[0] * FRAGMENT_SIDE + line;
                let k = &corner[1] * i64::from(ty.lanes) + term + i64::from(k);
                stage.offset(builder, &tile.offset(&line, &k))
            };
        let load = |first: Dim| {
            if let SharedLayout::Padded(_) = tile.layout {
                let elements = (0..4).map(|matrix| {
                    let offset =
                        offset(builder, &first, matrix.into(), [lane.floor_div(4), lane.modulo(4)]);
                    read(&mut builder.code, stage.memory, offset, VectorType::scalar(self.dtype))
                });
                let vector = Expression::Shuffle(elements.collect(), (0..4).collect());
                return builder.code.pure(vector, ty);
            }
            let mut row = [lane.modulo(FRAGMENT_SIDE), 0.into()];
            row.rotate_left(usize::from(transposed));
            let offset = offset(builder, &first, lane.floor_div(FRAGMENT_SIDE), row);
            builder
                .code
                .pinned(Expression::WarpLoad { memory: stage.memory, offset, transposed }, ty)
        };
        self.starts(gemm, side).into_iter().map(load).collect()
    }
}

impl EmitAtom for TensorCore {
    fn accumulators(&self, gemm: &Gemm, code: &mut Code) -> Vec<Variable> {
        zeros(code, SUMS, gemm.tile.m * gemm.tile.n / gemm.grid.threads / SUMS.lanes)
    }

    fn multiply(&self, gemm: &Gemm, builder: &mut KernelBuilder, stage: Stage, sums: &[Variable]) {
        for k in (0..gemm.shared_tiles[0].k).step_by(self.k() as usize) {
            let [lefts, rights] = [0, 1].map(|side| self.load(gemm, builder, stage, side, k));
            let code = &mut builder.code;
            for ((left, right, half), &variable) in iproduct!(lefts, rights, 0..2).zip_eq(sums) {
                let (right, sums) = (half_of(code, right, half), code.read(variable));
                let total = code.pinned(Expression::WarpMulAdd { left, right, sums }, SUMS);
                code.push(Statement::Assign(variable, total));
            }
        }
    }

    fn fragments(&self, gemm: &Gemm, code: &mut Code, sums: &[Variable]) -> Vec<Fragment> {
        let lane = gemm.grid.thread_at(WARP).1;
        let first_row = self.starts(gemm, 0).remove(0) + lane.floor_div(4);
        let mut fragments = Vec::new();
        for ((first, half), &sum) in iproduct!(self.starts(gemm, 1), 0..2).zip_eq(sums) {
            let (column, sum) = (first + FRAGMENT_SIDE * half + lane.modulo(4) * 2, code.read(sum));
            fragments.extend((0..2).map(|lower| Fragment {
                row: &first_row + FRAGMENT_SIDE * i64::from(lower),
                column: column.clone(),
                value: half_of(code, sum, lower),
            }));
        }
        fragments
    }
}

fn half_of(code: &mut Code, vector: Register, half: u32) -> Register {
    let VectorType { dtype, lanes } = code.ty(vector);
    let picks = (half * lanes / 2..(half + 1) * lanes / 2).collect();
    code.pure(Expression::Shuffle(vec![vector], picks), VectorType { dtype, lanes: lanes / 2 })
}
