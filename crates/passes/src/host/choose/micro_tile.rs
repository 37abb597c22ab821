//! Register blocking: chooses MR and NR, the shape of the sums that a matmul holds in registers.
//! With AVX2, 96 columns of f32 get 6 x 16, and 24 columns get 4 x 24, which wastes none.
//! One row gets 1 x 64.

use num_integer::Integer;

use crate::host::schedule::MicroTile;
use crate::loop_ir::{Matmul, MatmulForm, points_of};
use crate::target::host::GemmTile;
use crate::target::{Host, IntegerDot};

/// A lone tile waits for memory, which serves a core half as fast again if it reads in so many places.
const STREAMS: i64 = 4;

pub(in crate::host) fn micro_tile(matmul: &Matmul, host: &Host) -> MicroTile {
    let lanes = host.register_bytes / matmul.dtype.size() as i64;
    if matmul.form == MatmulForm::Depthwise {
        return MicroTile { mr: host.fma_chains, vectors: 1, lanes, streams: 1 };
    }
    let columns = matmul.vector_loop().extent.as_constant();
    let rows = points_of(&matmul.m).as_constant();
    let time = |tile: &GemmTile| {
        let padded = columns.map(|it| Integer::next_multiple_of(&it, &(tile.vectors * lanes)));
        let sums = rows.map_or(tile.mr, |it| it.clamp(1, tile.mr)) * tile.vectors;
        // With too few sums, each FMA waits for the one before.
        let waiting = (host.fma_chains as f64 / sums as f64).max(1.0);
        tile.time * waiting * padded.unwrap_or(1) as f64
    };
    let best = host.gemm_tiles.iter().min_by(|a, b| time(a).total_cmp(&time(b)));
    let &GemmTile { mr, vectors, .. } = best.expect("each level has tiles");
    // Without VNNI, products of bytes take two more registers.
    let is_crowded =
        matmul.rhs_has_seven_bits && host.dot == IntegerDot::Pairs && !host.has_spare_registers;
    let mr = mr - i64::from(is_crowded && mr * vectors > host.fma_chains);
    let is_alone = rows.is_some_and(|rows| rows <= mr) && matmul.form == MatmulForm::Gemm;
    MicroTile { mr, vectors, lanes, streams: if is_alone { vectors.gcd(&STREAMS) } else { 1 } }
}
