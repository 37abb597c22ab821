//! Products on tensor cores. The warps form a grid, which repeats across the tile, and each has a
//! square of 16 by 16 sums at each repetition.

use gradfuse_ir::kernel::{Expression, Register, Statement, Variable, VectorType};
use gradfuse_ir::{DType, Dim};
use itertools::{Itertools, iproduct};

use super::Threads;
use super::cores::{Cores, Piece, Slab, Step, zeros};
use super::factor::Factor;
use super::panel::{BLOCK_SIDE, Layout, Panel};
use super::tile::Tile;
use crate::schedule::code::Code;
use crate::schedule::frame::Frame;
use crate::schedule::gpu::crew::WARP;

/// The side of a warp's square, and the terms of one instruction.
const SIDE: u32 = 16;

const MOST_WARPS: u32 = 8;

/// More loads of one factor in one step would take too many registers for their addresses.
const MOST_LOADS: u32 = 8;

/// About how many multiplications an element from global memory is worth.
pub(super) const MOVE_COST: f64 = 64.0;

/// Half of a square.
const SUMS: VectorType = VectorType { dtype: DType::F32, lanes: 4 };

pub(super) struct Mma {
    tile: Tile,
    dtype: DType,
    /// The rows and the columns of the grid of warps.
    grid: [u32; 2],
}

impl Mma {
    pub fn new(tile: Tile, dtype: DType) -> Self {
        let [rows, columns] = [tile.rows, tile.columns].map(|side| (side / (2 * SIDE)).max(2));
        Self { tile, dtype, grid: [rows.min(MOST_WARPS / columns), columns] }
    }

    /// Where the warp's squares start on the rows or the columns.
    fn starts(&self, threads: &Threads, side: usize) -> Vec<Dim> {
        let (warp, columns) = (threads.split(WARP).0, i64::from(self.grid[1]));
        let place = [warp.floor_div(columns), warp.modulo(columns)];
        let length = [self.tile.rows, self.tile.columns][side];
        let repetitions = (0..length).step_by((self.grid[side] * SIDE) as usize);
        repetitions.map(|first| &place[side] * i64::from(SIDE) + i64::from(first)).collect()
    }

    /// The 16 terms from `term` on, of each of the warp's squares on the rows or the columns.
    fn load(&self, frame: &mut Frame, step: Step, side: usize, term: u32) -> Vec<Register> {
        let (Step { area, threads, .. }, panel) = (step, step.panels[side]);
        let lane = threads.split(WARP).1;
        let (block, row) = (lane.floor_div(BLOCK_SIDE), lane.modulo(BLOCK_SIDE));
        // The blocks of the right factor come in two pairs, one for each half of the square.
        let mut corner = [block.modulo(2), block.floor_div(2)].map(|it| it * BLOCK_SIDE);
        corner.rotate_left(side);
        let transposed = !panel.is_by_lines();
        corner[usize::from(transposed)] = &corner[usize::from(transposed)] + row;
        let load = |line: Dim| {
            let offset = panel.offset(&(line + &corner[0]), &(&corner[1] + i64::from(term)));
            let offset = area.offset(frame, &offset);
            let load = Expression::WarpLoad { memory: area.memory, offset, transposed };
            frame.code.pinned(load, VectorType { dtype: self.dtype, lanes: 8 })
        };
        self.starts(threads, side).into_iter().map(load).collect()
    }
}

impl Cores for Mma {
    fn threads(&self) -> u32 {
        self.grid[0] * self.grid[1] * WARP
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn panels(&self, [left, right]: &[Factor; 2]) -> [Panel; 2] {
        let lines_of_loads = (self.tile.rows / left.lanes).max(self.tile.columns / right.lanes);
        let is_roomy = 2 * SIDE * lines_of_loads <= MOST_LOADS * self.threads();
        let terms = if is_roomy { 2 * SIDE } else { SIDE };
        let panel = |factor: &Factor, lines, start| {
            let layout = Layout::Rotated { by_lines: factor.runs_along_terms };
            Panel { start, lines, terms, layout }
        };
        let left = panel(left, self.tile.rows, 0);
        [left, panel(right, self.tile.columns, left.end())]
    }

    /// The padding puts the four rows that half a warp stores on different banks.
    fn slab(&self) -> Slab {
        Slab { rows: self.grid[0] * SIDE, pitch: self.tile.columns + BLOCK_SIDE as u32 }
    }

    fn start(&self, code: &mut Code) -> Vec<Variable> {
        zeros(code, SUMS, self.tile.rows * self.tile.columns / self.threads() / SUMS.lanes)
    }

    fn multiply(&self, frame: &mut Frame, step: Step, sums: &[Variable]) {
        for term in (0..step.panels[0].terms).step_by(SIDE as usize) {
            let [lefts, rights] = [0, 1].map(|side| self.load(frame, step, side, term));
            let code = &mut frame.code;
            for ((left, right, half), &variable) in iproduct!(lefts, rights, 0..2).zip_eq(sums) {
                let (right, sums) = (half_of(code, right, half), code.read(variable));
                let total = code.pinned(Expression::WarpMulAdd { left, right, sums }, SUMS);
                code.push(Statement::Assign(variable, total));
            }
        }
    }

    fn pieces(&self, code: &mut Code, threads: &Threads, sums: &[Variable]) -> Vec<Piece> {
        let lane = threads.split(WARP).1;
        let first_row = self.starts(threads, 0).remove(0) + lane.floor_div(4);
        let mut pieces = Vec::new();
        for ((first, half), &sum) in iproduct!(self.starts(threads, 1), 0..2).zip_eq(sums) {
            let (column, sum) = (first + BLOCK_SIDE * half + lane.modulo(4) * 2, code.read(sum));
            pieces.extend((0..2).map(|block| Piece {
                row: &first_row + BLOCK_SIDE * i64::from(block),
                column: column.clone(),
                value: half_of(code, sum, block),
            }));
        }
        pieces
    }
}

fn half_of(code: &mut Code, vector: Register, half: u32) -> Register {
    let VectorType { dtype, lanes } = code.ty(vector);
    let picks = (half * lanes / 2..(half + 1) * lanes / 2).collect();
    code.pure(Expression::Shuffle(vec![vector], picks), VectorType { dtype, lanes: lanes / 2 })
}
