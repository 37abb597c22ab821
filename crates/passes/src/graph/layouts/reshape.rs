//! Reshapes a value while keeping as much of its order as can be kept.

use gradfuse_ir::Dim;
use itertools::{Itertools, chain};

use super::with_layout::WithLayout;

/// Neighbouring axes of the operand, and those of the result that hold the same elements.
struct AxisGroup {
    from: Vec<usize>,
    to: Vec<usize>,
}

pub(super) fn reshape<'b>(x: &WithLayout<'b>, shape: &[Dim]) -> WithLayout<'b> {
    let (long_axes, source) = (x.long_axes(), x.as_written().shape());
    if long_axes.is_sorted() {
        return WithLayout { stored: x.stored.reshape(shape), order: (0..shape.len()).collect() };
    }
    let mut groups = groups(&source, shape);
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

/// Leaves out the axes of length 1. The last group has all whose lengths cannot be matched.
fn groups(source: &[Dim], shape: &[Dim]) -> Vec<AxisGroup> {
    let long = |lengths: &[Dim]| lengths.iter().positions(|length| !length.is(1)).collect_vec();
    let elements =
        |lengths: &[Dim], axes: &[usize]| axes.iter().map(|&it| &lengths[it]).product::<Dim>();
    let (mut rest, mut groups) = (AxisGroup { from: long(source), to: long(shape) }, Vec::new());
    while let Some((from, to)) = (1..rest.from.len())
        .cartesian_product(1..rest.to.len())
        .find(|&(from, to)| elements(source, &rest.from[..from]) == elements(shape, &rest.to[..to]))
        .filter(|&(from, _)| !elements(source, &rest.from[..from]).is(0))
    {
        groups.push(AxisGroup {
            from: rest.from.drain(..from).collect(),
            to: rest.to.drain(..to).collect(),
        });
    }
    groups.push(rest);
    groups
}
