//! Finds the images that reach a convolution with their channels first.

use gradfuse_ir::{Dim, Graph, NodeId, Op, Value, Window};
use itertools::Itertools;

use crate::graph::axes::sides_of;
use crate::target::MachineModel;

/// A depthwise convolution with no more taps gains less than its two transpositions cost.
const FEW_TAPS: i64 = 36;

/// If a pad feeds the windows of a contraction, the axis of its channels, if that fills a vector.
/// The padded copy can have that axis last at little cost.
pub(super) fn channel_axis(graph: &Graph, pad: NodeId, machine: &MachineModel) -> Option<usize> {
    let first_user = |node| graph.users(Value { node, result: 0 }).min();
    let unfold = first_user(pad)?;
    let contract = first_user(unfold)?;
    let (Op::Pad(windows), Op::Unfold(slides), Op::Contract(contraction)) =
        (graph.op(pad), graph.op(unfold), graph.op(contract))
    else {
        return None;
    };
    let side = graph.operands(contract).iter().position(|operand| operand.node == unfold)?;
    let taps = slides.iter().map(|slide| &slide.size).product::<Dim>().as_constant();
    let is_worth_depthwise = machine.matmul.depthwise
        && taps > Some(FEW_TAPS)
        && sides_of(graph, contract)[1 - side].is(1);
    let is_channel = |(window, letter): (&Window, &u8)| {
        let is_depthwise = is_worth_depthwise && contraction.operands()[1 - side].contains(letter);
        window.length.as_constant().is_some_and(|length| length >= machine.vector_lanes)
            && (!contraction.result.contains(letter) || is_depthwise)
    };

    let mut axes = windows.iter().zip(contraction.operands()[side]).positions(is_channel);
    let slides_itself = |axis: &usize| slides.iter().any(|slide| slide.axis == *axis);
    let is_forward =
        slides.iter().all(|it| contraction.result.contains(&contraction.operands()[side][it.axis]));
    axes.rfind(|axis| is_forward && !slides_itself(axis))
}
