//! Divides a graph into rounds: a block of work, and then the control ops that wait for it.
//!
//! A control op runs in the first round that it can, so that the rounds are few. Other work waits
//! for the last round that it can, so that most of a model fuses as one block. A check comes early,
//! since it may guard a size.

use std::collections::{BTreeSet, HashMap};

use gradfuse_ir::{Graph, NodeId, Op, OpKind, Value};
use itertools::{Itertools, chain};

use crate::graph::constants::constant_nodes;

#[derive(Default)]
pub(super) struct Round {
    pub work: Work,
    pub controls: Vec<NodeId>,
}

#[derive(Default)]
pub(super) struct Work {
    pub nodes: BTreeSet<NodeId>,
    pub imports: Vec<Value>,
    pub exports: Vec<Value>,
}

/// `graph` has no dead nodes.
pub(super) fn of(graph: &Graph) -> Vec<Round> {
    let is_control = |id| matches!(graph.op(id), Op::Control(_));
    let earliest = earliest_rounds(graph);
    let controls = graph.node_ids().filter(|&id| is_control(id)).collect_vec();
    let count = controls.iter().map(|id| earliest[id.index()] + 2).max().unwrap_or(1);
    let mut rounds = (0..count).map(|_| Round::default()).collect_vec();
    controls.iter().for_each(|&id| rounds[earliest[id.index()]].controls.push(id));

    let mut latest = vec![count - 1; graph.node_count()];
    for id in graph.node_ids().rev() {
        if is_control(id) || matches!(graph.op(id), Op::Check(_)) {
            latest[id.index()] = earliest[id.index()];
        }
        for operand in graph.operands(id) {
            latest[operand.node.index()] = latest[operand.node.index()].min(latest[id.index()]);
        }
    }

    let constant = constant_nodes(graph);
    let is_given = |id| is_control(id) || matches!(graph.op(id), Op::Input { .. });
    // Each block that needs one of these has its own, which costs less than to store it.
    let is_free = |id: NodeId| {
        let op = graph.op(id);
        constant[id.index()] || op.is_view() || matches!(op.kind(), OpKind::Source | OpKind::Marker)
    };
    let mut wanted = vec![Vec::new(); count];
    wanted[count - 1].extend(graph.outputs().map(|(_, output)| output));
    controls.iter().for_each(|&id| wanted[earliest[id.index()]].extend(operands_of(graph, id)));
    let checks = graph.node_ids().filter(|&id| matches!(graph.op(id), Op::Check(_)));
    let mut checks = checks.into_group_map_by(|id| latest[id.index()]);

    for round in (0..count).rev() {
        let is_here = |id: NodeId| !is_given(id) && (is_free(id) || latest[id.index()] == round);
        let Work { nodes, imports, exports } = &mut rounds[round].work;
        let (own, earlier): (Vec<_>, Vec<_>) = std::mem::take(&mut wanted[round])
            .into_iter()
            .unique()
            .partition(|it| is_here(it.node));
        let mut waiting = checks.remove(&round).unwrap_or_default();
        waiting.extend(own.iter().map(|value| value.node));
        let mut imported = BTreeSet::new();
        while let Some(id) = waiting.pop() {
            for operand in if nodes.insert(id) { graph.operands(id) } else { Vec::new() } {
                if is_here(operand.node) {
                    waiting.push(operand.node)
                } else {
                    _ = imported.insert(operand)
                }
            }
        }
        (*exports, *imports) = (own, imported.into_iter().collect());
        for &value in chain(&earlier, &*imports).filter(|it| !is_given(it.node)) {
            wanted[latest[value.node.index()]].push(value);
        }
    }
    rounds
}

/// Those of a control op. Its count or its condition needs no block just to lose its axes.
pub(super) fn operands_of(graph: &Graph, id: NodeId) -> Vec<Value> {
    let mut operands = graph.operands(id);
    while let Some(first) = operands.first_mut()
        && matches!(graph.op(first.node), Op::Reshape(_))
    {
        *first = graph.operands(first.node)[0];
    }
    operands
}

/// For each node, the first round in which its operands and its dims are known.
fn earliest_rounds(graph: &Graph) -> Vec<usize> {
    let (mut earliest, mut bound_before) = (Vec::<usize>::new(), HashMap::new());
    for id in graph.node_ids() {
        let after = |operand: Value| {
            earliest[operand.node.index()]
                + usize::from(matches!(graph.op(operand.node), Op::Control(_)))
        };
        let dims =
            graph.dims_read_by(id).into_iter().filter_map(|it| bound_before.get(&it).copied());
        let round = chain(graph.operands(id).into_iter().map(after), dims).max().unwrap_or(0);
        bound_before.extend(graph.op(id).binds().iter().map(|name| (name.clone(), round + 1)));
        earliest.push(round);
    }
    earliest
}
