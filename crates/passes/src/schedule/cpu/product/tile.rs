//! The shape of the sums that registers hold.

use gradfuse_ir::{CpuLevel, Index};

use crate::loops::{Form, Product};

/// The vectors across a dense tile, its rows, and its time for each sum. Narrow tiles load more.
/// Each leaves registers for one row of the right factor and one element of the left.
const AVX512_TILES: &[(i64, i64, f64)] = &[(4, 6, 1.0), (3, 8, 1.01), (2, 12, 1.06), (1, 12, 1.25)];
const AVX2_TILES: &[(i64, i64, f64)] = &[(2, 6, 1.0), (3, 4, 1.05), (1, 8, 1.25)];

/// Enough independent sums to keep two FMA units busy.
const CHANNELWISE_ROWS: i64 = 8;

#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub lanes: i64,
    pub vectors: i64,
    pub rows: i64,
}

impl Tile {
    pub fn of(product: &Product, level: CpuLevel) -> Self {
        let (bytes, tiles) = match level {
            CpuLevel::Avx2 => (32, AVX2_TILES),
            CpuLevel::Avx512 => (64, AVX512_TILES),
        };
        let lanes = bytes / product.dtype.size() as i64;
        if product.form == Form::Channelwise {
            return Self { lanes, vectors: 1, rows: CHANNELWISE_ROWS };
        }
        let columns = lane_loop(product).extent.as_constant();
        let time = |&(vectors, _, each): &(i64, i64, f64)| {
            let width = vectors * lanes;
            each * columns
                .map_or(1, |columns| num_integer::Integer::next_multiple_of(&columns, &width))
                as f64
        };
        let best = tiles.iter().min_by(|a, b| time(a).total_cmp(&time(b)));
        let &(vectors, rows, _) = best.expect("each level has tiles");
        Self { lanes, vectors, rows }
    }

    /// The same tile, with no more rows than the loop has.
    pub fn within(self, row: &Index) -> Self {
        Self {
            rows: row.extent.as_constant().map_or(self.rows, |it| it.clamp(1, self.rows)),
            ..self
        }
    }

    pub fn width(self) -> i64 {
        self.lanes * self.vectors
    }
}

/// The loop whose points lie in the lanes of vectors.
pub(super) fn lane_loop(product: &Product) -> &Index {
    let loops = match product.form {
        Form::Dense | Form::Winograd => &product.columns,
        Form::Channelwise => &product.batch,
    };
    loops.last().expect("a product's form names a loop that it has")
}
