//! The axes of the values around a contraction or a reshape.

use gradfuse_ir::{Dim, Graph, NodeId, Op, OpKind, Tracer};
use itertools::{Itertools, izip};

/// `x` with the axes `to`: of length 1 where it lacks them. Any others that it has are of length 1.
pub(crate) fn aligned<'b>(x: Tracer<'b>, from: &[u8], to: &[u8]) -> Tracer<'b> {
    let axis_in = |letters: &[u8], letter: u8| letters.iter().position(|&own| own == letter);
    let order = (0..from.len()).sorted_by_key(|&axis| axis_in(to, from[axis])).collect_vec();
    let shape = x.shape();
    let length = |&letter: &u8| axis_in(from, letter).map_or(Dim::from(1), |it| shape[it].clone());
    rearranged(x, &order).reshape(&to.iter().map(length).collect_vec())
}

/// A transposition, written as a reshape if it moves no element.
pub(crate) fn rearranged<'b>(x: Tracer<'b>, order: &[usize]) -> Tracer<'b> {
    let shape = x.shape();
    if order.iter().filter(|&&axis| !shape[axis].is(1)).is_sorted() {
        x.reshape(&order.iter().map(|&axis| shape[axis].clone()).collect_vec())
    } else {
        x.transpose(order)
    }
}

/// The value that reshapes and transposes have made `x` from.
pub(crate) fn unshuffled(mut x: Tracer) -> Tracer {
    while x.op().kind() == OpKind::Permutation {
        x = x.operands()[0];
    }
    x
}

/// The rows and the columns of a contraction.
pub(crate) fn sides_of(graph: &Graph, id: NodeId) -> [Dim; 2] {
    let Op::Contract(contraction) = graph.op(id) else { unreachable!("it is a contraction") };
    let (operands, letters) = (graph.operands(id), contraction.operands());
    [0, 1].map(|side| {
        let axes = izip!(letters[side], &graph.ty(operands[side]).shape);
        axes.filter(|(it, _)| !letters[1 - side].contains(it)).map(|(_, length)| length).product()
    })
}

/// Neighbouring axes of a reshape's operand, and those of the result that hold the same elements.
pub(crate) struct AxisGroup {
    pub from: Vec<usize>,
    pub to: Vec<usize>,
}

/// Leaves out the axes of length 1. The last group has all whose lengths cannot be matched.
pub(crate) fn reshape_groups(source: &[Dim], shape: &[Dim]) -> Vec<AxisGroup> {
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
