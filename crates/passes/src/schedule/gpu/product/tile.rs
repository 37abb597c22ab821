//! Chooses a product's tiles from its shape.

use gradfuse_ir::{DType, Dim};
use itertools::iproduct;

use crate::loops::Context;

const SIDES: [u32; 3] = [128, 64, 32];

/// With fewer blocks, part of a large card is idle.
const BUSY_BLOCKS: f64 = 128.0;

/// A sum is cut into parts of no fewer terms, and into no more parts.
const SHORTEST_PART: i64 = 256;
const MOST_PARTS: f64 = 128.0;

/// The rows and the columns of the sums that one block takes.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub rows: u32,
    pub columns: u32,
}

/// The lengths of a product's axes.
pub(super) struct Lengths {
    pub batch: Dim,
    pub rows: Dim,
    pub columns: Dim,
    pub terms: Dim,
}

impl Lengths {
    /// The cheapest tile for sums of `dtype`. Moving an element takes `move_cost` multiplications.
    pub fn best_tile(&self, dtype: DType, move_cost: f64, context: &Context) -> Tile {
        // A thread's sums must fit in 64 registers.
        let sides = SIDES.into_iter().skip(usize::from(dtype.size() > 4));
        let cost = |&tile: &Tile| {
            let [rows, columns] = [tile.rows, tile.columns].map(f64::from);
            let parts = context.hint(&self.parts(tile));
            let blocks = context.hint(&self.tiles(tile)) * parts;
            let each_term = rows * columns + move_cost * (rows + columns);
            // The sums of a part are written, and read again.
            let results = move_cost * rows * columns * if parts > 1.0 { 3.0 } else { 1.0 };
            blocks.max(BUSY_BLOCKS) * (context.hint(&self.terms) / parts * each_term + results)
        };
        let tiles = iproduct!(sides.clone(), sides).map(|(rows, columns)| Tile { rows, columns });
        tiles.min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("there are sides")
    }

    /// How many blocks share each sum. It is 1 unless the tiles are known to be few, so that the
    /// partial sums take little memory.
    pub fn parts(&self, tile: Tile) -> Dim {
        let tiles = self.tiles(tile).as_constant().filter(|&tiles| tiles > 0);
        match tiles.map(|tiles| tiles as f64).filter(|&tiles| tiles < BUSY_BLOCKS) {
            Some(tiles) => {
                let wanted = (2.0 * BUSY_BLOCKS / tiles).min(MOST_PARTS) as i64;
                self.terms.floor_div(SHORTEST_PART).least(wanted).greatest(1)
            }
            None => 1.into(),
        }
    }

    /// The tiles along the rows, and along the columns.
    pub fn grid(&self, tile: Tile) -> [Dim; 2] {
        [self.rows.ceil_div(i64::from(tile.rows)), self.columns.ceil_div(i64::from(tile.columns))]
    }

    fn tiles(&self, tile: Tile) -> Dim {
        self.grid(tile).iter().product::<Dim>() * &self.batch
    }
}
