//! Layout assignment: chooses the order of every value's axes in memory.
//!
//! A contraction puts last the axis that its vectors want, which for a convolution is the channel.
//! The transposition that restores the order as written then sinks through the ops that follow,
//! until another contraction absorbs it or it reaches an output.
//!
//! ```text
//! relu(conv(x))  ->  transpose(relu(conv(x) as NHWC), to NCHW)
//! ```

mod channels;
mod contract;
mod reshape;
mod with_layout;

use gradfuse_ir::{Builder, Graph, Op, Result, Slide, Tracer, Value, source_op};
use itertools::{Itertools, chain};

use crate::graph::constants::constant_nodes;
use crate::target::MachineModel;
use contract::ContractOperand;
use gradfuse_ir::SizeHints;
use with_layout::WithLayout;

/// Leaves a graph with no contraction as it is. `graph` must be decomposed.
pub(crate) fn choose_layouts(graph: &Graph, machine: &MachineModel) -> Result<Graph> {
    if !graph.node_ids().any(|id| matches!(graph.op(id), Op::Contract(_))) {
        return Ok(graph.clone());
    }
    let (hints, constant) = (SizeHints::of(graph), constant_nodes(graph));
    let rebuilt = graph.rebuild(|builder, id, operands| {
        let placed = match graph.op(id) {
            Op::Contract(contraction) => {
                let sides = [0, 1].map(|k| {
                    let is_constant = constant[graph.operands(id)[k].node.index()];
                    ContractOperand::new(
                        WithLayout::of(operands[k]),
                        contraction.operands()[k],
                        is_constant,
                    )
                });
                Some(contract::contract(sides, &contraction.result, &hints))
            }
            Op::Pad(windows) if let Some(last) = channels::channel_axis(graph, id, machine) => {
                let x = WithLayout::of(operands[0]).with_last(Some(last));
                Some(WithLayout { stored: x.stored.pad(x.permuted(windows), operands[1]), ..x })
            }
            op => following_operands(builder, op, operands),
        };
        let Some(value) = placed else { return builder.add(graph.op(id).clone(), operands) };
        if let Some(label) = graph.label(Value { node: id, result: 0 }) {
            value.stored.labelled(label);
        }
        Ok(vec![value.as_written()])
    });
    rebuilt?.without_dead_nodes()
}

/// Applies an op in the order that its operands have. `None` if it needs them as written.
fn following_operands<'b>(
    builder: &'b Builder,
    op: &Op,
    operands: &[Tracer<'b>],
) -> Option<WithLayout<'b>> {
    let all = operands.iter().map(|&operand| WithLayout::of(operand)).collect_vec();
    let lead = all.iter().filter(|it| it.stored.rank() > 0).max_by_key(|it| it.influence())?;
    let moved = match op {
        Op::Transpose(order) => return Some(lead.transposed(order)),
        Op::Reshape(shape) => return Some(reshape::reshape(lead, shape)),
        Op::Unfold(slides) => return Some(unfold(lead, slides)),
        Op::OverlapAdd(slides) => return Some(overlap_add(lead, slides)),
        Op::Broadcast(shape) => Op::Broadcast(lead.permuted(shape)),
        Op::Slice(windows) => Op::Slice(lead.permuted(windows)),
        Op::Pad(windows) => Op::Pad(lead.permuted(windows)),
        Op::Concat { axis } => Op::Concat { axis: lead.place_of(*axis) },
        Op::Gather { axis } => Op::Gather { axis: lead.place_of(*axis) },
        Op::Scatter { op, axis, length } => {
            Op::Scatter { op: *op, axis: lead.place_of(*axis), length: length.clone() }
        }
        Op::Reduce { op, axes } => Op::Reduce {
            op: *op,
            axes: axes.iter().map(|&it| lead.place_of(it)).sorted().collect(),
        },
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast(_) => op.clone(),
        Op::Contract(_)
        | Op::Scan(_)
        | Op::Control(_)
        | Op::ScaleGradient
        | Op::Cotangent
        | Op::Check(_)
        | Op::Composite(_)
        | source_op!() => return None,
    };
    let operands = all.iter().map(|operand| operand.in_order(&lead.order)).collect_vec();
    Some(WithLayout { stored: builder.apply(moved, &operands), order: lead.order.clone() })
}

/// The taps go before a last axis that does not slide, which so stays the last.
fn unfold<'b>(x: &WithLayout<'b>, slides: &[Slide]) -> WithLayout<'b> {
    let rank = x.order.len();
    let order = chain(x.order.clone(), rank..rank + slides.len()).collect_vec();
    let windows = WithLayout { stored: x.stored.unfold(x.placed(slides)), order };
    let last = x.innermost().filter(|&axis| slides.iter().all(|slide| slide.axis != axis));
    windows.with_last(last)
}

fn overlap_add<'b>(windows: &WithLayout<'b>, slides: &[Slide]) -> WithLayout<'b> {
    let taps = windows.order.len() - slides.len()..windows.order.len();
    let order = windows.order.iter().copied().filter(|axis| !taps.contains(axis)).collect_vec();
    let x =
        WithLayout { stored: windows.in_order(&chain(order.clone(), taps).collect_vec()), order };
    WithLayout { stored: x.stored.overlap_add(x.placed(slides)), ..x }
}
