//! Reshapes a value while keeping as much of its order as can be kept.

use gradfuse_ir::Dim;
use itertools::{Itertools, chain};

use super::with_layout::WithLayout;
use crate::graph::axes::reshape_groups;

pub(super) fn reshape<'b>(x: &WithLayout<'b>, shape: &[Dim]) -> WithLayout<'b> {
    let (long_axes, source) = (x.long_axes(), x.as_written().shape());
    if long_axes.is_sorted() {
        return WithLayout { stored: x.stored.reshape(shape), order: (0..shape.len()).collect() };
    }
    let mut groups = reshape_groups(&source, shape);
    groups.sort_by_key(|group| {
        let is_innermost = long_axes.last().is_some_and(|axis| group.from.contains(axis));
        (is_innermost, group.from.iter().map(|&axis| x.place_of(axis)).min())
    });
    let from = groups.iter().flat_map(|group| group.from.clone());
    let from = chain((0..source.len()).filter(|&axis| source[axis].is(1)), from).collect_vec();

    // A new axis of length 1 may be broadcast later, and must not then take the last place.
    let mut order = groups.into_iter().flat_map(|group| group.to).collect_vec();
    for axis in (0..shape.len()).filter(|&axis| shape[axis].is(1)) {
        let after_previous = order.iter().position(|&own| own + 1 == axis).map_or(0, |at| at + 1);
        order.insert(after_previous.min(order.len().saturating_sub(1)), axis);
    }
    let lengths = order.iter().map(|&axis| shape[axis].clone()).collect_vec();
    let is_in_place = from.iter().filter(|axis| long_axes.contains(axis)).eq(&long_axes);
    let moved = if is_in_place { x.stored } else { x.in_order(&from) };
    WithLayout { stored: moved.reshape(&lengths), order }
}
