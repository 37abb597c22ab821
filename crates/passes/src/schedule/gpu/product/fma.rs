//! Products by FMA. The threads form a grid, which repeats across the tile, and each has a square
//! of sums whose side is a vector at each repetition.

use gradfuse_ir::kernel::{Statement, Variable, VectorType};
use gradfuse_ir::{DType, Dim};
use itertools::{Itertools, iproduct};

use super::Threads;
use super::cores::{Cores, Piece, Slab, Step, zeros};
use super::factor::Factor;
use super::panel::{Layout, Panel, vector_lanes};
use super::tile::Tile;
use crate::schedule::code::Code;
use crate::schedule::frame::Frame;
use crate::schedule::gpu::access::read;

/// A sector of f32. With more, a transposing store could not avoid bank conflicts.
const TERMS: u32 = 8;

/// About how many multiplications an element from global memory is worth.
pub(super) const MOVE_COST: f64 = 16.0;

pub(super) struct Fma {
    tile: Tile,
    vector: VectorType,
    /// The rows and the columns of the grid of threads.
    grid: [u32; 2],
}

impl Fma {
    pub fn new(tile: Tile, dtype: DType) -> Self {
        let lanes = vector_lanes(dtype).min(4);
        // Eight threads side by side cover the banks.
        let grid = [(tile.rows / 4).min(16), (tile.columns / (2 * lanes)).max(8)];
        Self { tile, vector: VectorType { dtype, lanes }, grid }
    }

    /// Where the thread's vectors start on the rows or the columns.
    fn starts(&self, threads: &Threads, side: usize) -> Vec<Dim> {
        let place: [Dim; 2] = threads.split(self.grid[1]).into();
        let (length, lanes) = ([self.tile.rows, self.tile.columns][side], self.vector.lanes);
        let repetitions = (0..length).step_by((self.grid[side] * lanes) as usize);
        repetitions.map(|first| &place[side] * i64::from(lanes) + i64::from(first)).collect()
    }
}

impl Cores for Fma {
    fn threads(&self) -> u32 {
        self.grid[0] * self.grid[1]
    }

    fn dtype(&self) -> DType {
        self.vector.dtype
    }

    fn panels(&self, [left, right]: &[Factor; 2]) -> [Panel; 2] {
        let panel = |factor: &Factor, lines, start| {
            let padding = if factor.runs_along_terms { vector_lanes(self.dtype()) } else { 0 };
            Panel { start, lines, terms: TERMS, layout: Layout::Padded(padding) }
        };
        let left = panel(left, self.tile.rows, 0);
        [left, panel(right, self.tile.columns, left.end())]
    }

    fn slab(&self) -> Slab {
        Slab { rows: self.grid[0] * self.vector.lanes, pitch: self.tile.columns }
    }

    fn start(&self, code: &mut Code) -> Vec<Variable> {
        let share = self.tile.rows * self.tile.columns / self.threads();
        zeros(code, self.vector, share / self.vector.lanes)
    }

    fn multiply(&self, frame: &mut Frame, Step { panels, area, threads }: Step, sums: &[Variable]) {
        let starts = [0, 1].map(|side| self.starts(threads, side));
        let mut totals = sums.iter().map(|&sum| frame.code.read(sum)).collect_vec();
        for term in 0..i64::from(TERMS) {
            let [lefts, rights] = [0, 1].map(|side| {
                let load = |line| {
                    let offset = area.offset(frame, &panels[side].offset(line, &term.into()));
                    read(&mut frame.code, area.memory, offset, self.vector)
                };
                starts[side].iter().map(load).collect_vec()
            });
            let factors = iproduct!(lefts, 0..self.vector.lanes, rights);
            for ((left, lane, right), total) in factors.zip_eq(&mut totals) {
                let left = frame.code.lane(left, lane);
                *total = frame.code.mul_add(left, right, *total);
            }
        }
        for (&sum, total) in sums.iter().zip(totals) {
            frame.code.push(Statement::Assign(sum, total));
        }
    }

    fn pieces(&self, code: &mut Code, threads: &Threads, sums: &[Variable]) -> Vec<Piece> {
        let first_row = self.starts(threads, 0).remove(0);
        let places = iproduct!(0..i64::from(self.vector.lanes), self.starts(threads, 1));
        let piece = |((lane, column), &sum)| Piece {
            row: &first_row + lane,
            column,
            value: code.read(sum),
        };
        places.zip_eq(sums).map(piece).collect()
    }
}
