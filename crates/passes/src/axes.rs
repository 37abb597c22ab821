//! Lines up values whose axes are named by the letters of a contraction.

use gradfuse_ir::{Dim, Tracer};
use itertools::Itertools;

/// `x` with the axes `to`: of length 1 where it lacks them. Any others that it has are of length 1.
pub(crate) fn aligned<'b>(x: Tracer<'b>, from: &[u8], to: &[u8]) -> Tracer<'b> {
    let axis_in = |letters: &[u8], letter: u8| letters.iter().position(|&own| own == letter);
    let order = (0..from.len()).sorted_by_key(|&axis| axis_in(to, from[axis])).collect_vec();
    let shape = x.shape();
    let length = |&letter: &u8| axis_in(from, letter).map_or(Dim::from(1), |it| shape[it].clone());
    let is_in_place = order.iter().filter(|&&axis| !shape[axis].is(1)).is_sorted();
    if is_in_place { x } else { x.transpose(&order) }.reshape(&to.iter().map(length).collect_vec())
}
