//! Coalescing: chooses the direction in which neighbouring threads load each operand of a GEMM.
//!
//! ```text
//! a[m, k], row-major      along K      a[k, m], as in a weight's gradient      along M
//! ```

use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, chain};

use super::vectorize::most_lanes;
use crate::gpu::alignment::{is_aligned, is_consecutive, is_multiple};
use crate::gpu::schedule::{FusedAxis, Operand};
use crate::loop_ir::{Access, Context, Matmul, joins, points_of};
use crate::target::gpu::{MAX_LANES, WARP};

/// Both operands, with that loop of K innermost along which their loads coalesce best.
pub(super) fn choose_both(matmul: &Matmul, context: &mut Context) -> [Operand; 2] {
    let with_innermost = |position: usize| {
        let mut k = matmul.k.clone();
        k[position..].rotate_left(usize::from(!matmul.k.is_empty()));
        [(&matmul.lhs, &matmul.m), (&matmul.rhs, &matmul.n)]
            .map(|(access, lines)| choose(access, lines, &k, context))
    };
    let merit = |[lhs, rhs]: &[(Operand, f64); 2]| lhs.1 + rhs.1;
    let choices = (0..matmul.k.len().max(1)).map(with_innermost);
    choices.max_by(|a, b| merit(a).total_cmp(&merit(b))).expect("there is a choice").map(|it| it.0)
}

/// An axis with as few digits as `dims` allow. `values` get what takes the place of each loop there.
pub(super) fn fused_axis(
    loops: &[Index],
    dims: &[Dim],
    values: &mut Vec<(Index, Dim)>,
    context: &mut Context,
) -> FusedAxis {
    let mut digits = Vec::new();
    for run in loops.chunk_by(|outer, inner| dims.iter().all(|it| joins(it, outer, inner))) {
        let digit = context.index(points_of(run));
        let own = std::iter::once(Dim::from(&digit)).chain(std::iter::repeat(0.into()));
        values.extend(run.iter().rev().cloned().zip(own));
        digits.push(digit);
    }
    if digits.is_empty() {
        digits.push(context.index(1.into()));
    }
    FusedAxis { digits }
}

/// Also tells how well its loads coalesce. More is better.
fn choose(access: &Access, lines: &[Index], k: &[Index], context: &mut Context) -> (Operand, f64) {
    let dims = chain([access.flat()], &access.guards).cloned().collect_vec();
    let (mut access, mut values) = (access.clone(), Vec::new());
    let [lines, k] = [lines, k].map(|loops| fused_axis(loops, &dims, &mut values, context));
    access.substitute(&values);

    let [across, along] = [&lines, &k].map(|axis| coalescing(&access, axis.last(), context));
    let is_k_major = along > across;
    let (merit, lanes) = if is_k_major { along } else { across };
    let (offset, Access { buffer, guards, .. }) = (access.flat().clone(), access);
    (Operand { buffer, lines, k, is_k_major, lanes, offset, guards }, merit)
}

/// The merit of loading along `digit`, and the lanes of such loads.
fn coalescing(access: &Access, digit: &Index, context: &Context) -> (f64, u32) {
    let lanes = most_lanes(MAX_LANES, |lanes| {
        is_consecutive(access, digit)
            && is_multiple(&digit.extent, lanes)
            && is_aligned(access.flat(), digit, lanes)
    });
    let stride = access.flat().stride_along(digit).and_then(|stride| stride.as_constant());
    let density = stride.map_or(0.0, |stride| 1.0 / (stride as f64).abs().max(1.0));
    let run = context.hint(&digit.extent).min(WARP.into());
    (run * density + f64::from(lanes), lanes)
}
