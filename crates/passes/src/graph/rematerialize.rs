//! Rematerialization: an expansion that is needed again much later, as a gradient needs attention's
//! weights, is computed again there. Both copies can then be made and dropped a tile at a time.

use std::collections::{BTreeSet, HashMap};

use gradfuse_ir::{Builder, Graph, NodeId, Op, Result, Tracer, Value};
use itertools::Itertools;

use super::expansions::{Expansion, expansions};
use crate::target::MachineModel;

/// It comes last, since the rewrites would merge the copies.
pub(crate) fn rematerialize(graph: &Graph, machine: &MachineModel) -> Result<Graph> {
    renew_expansions(graph, machine.repeats.tile_elements as f64, |it| late_nodes(graph, &it.nodes))
}

/// `is_late` tells for each node whether it should do without the first copy of an expansion.
/// Each new copy begins with a `cotangent` marker.
pub(crate) fn renew_expansions(
    graph: &Graph,
    least_elements: f64,
    is_late: impl Fn(&Expansion) -> Vec<bool>,
) -> Result<Graph> {
    let expansions = expansions(graph, least_elements).into_iter();
    let expansions = expansions.map(|it| (is_late(&it), it)).collect_vec();
    let needed_again = |user: NodeId, Value { node, .. }: Value| {
        let found = expansions.iter().find(|(is_late, expansion)| {
            is_late[user.index()] && !is_late[node.index()] && expansion.is_renewed_for(user, node)
        });
        // A scan reads it from memory in any case.
        found.map(|it| &it.1).filter(|_| !matches!(graph.op(user), Op::Scan(_)))
    };
    let mut uses =
        graph.node_ids().flat_map(|id| graph.operands(id).into_iter().map(move |it| (id, it)));
    if !uses.any(|(user, value)| needed_again(user, value).is_some()) {
        return Ok(graph.clone());
    }

    let builder = Builder::new();
    let (mut first_operands, mut again) = (HashMap::new(), HashMap::new());
    let copies = builder.replay(graph, &builder.inputs_of(graph), |id, operands| {
        first_operands.insert(id, operands.to_vec());
        let mut operands = operands.to_vec();
        for (operand, value) in operands.iter_mut().zip(graph.operands(id)) {
            if let Some(expansion) = needed_again(id, value) {
                *operand = compute_again(graph, value.node, expansion, &first_operands, &mut again);
            }
        }
        builder.add(graph.op(id).clone(), &operands)
    })?;
    graph.outputs().for_each(|(name, value)| builder.output(name, copies[&value]));
    builder.finish()?.without_dead_nodes()
}

/// For each node, whether it waits for a reduction or a scan of what the `nodes` were reduced to.
/// Such a one cannot work on a tile while that is first made.
fn late_nodes(graph: &Graph, nodes: &BTreeSet<NodeId>) -> Vec<bool> {
    let (mut follows, mut is_late) = (Vec::new(), Vec::new());
    for id in graph.node_ids() {
        let operands = graph.operands(id).iter().map(|operand| operand.node).collect_vec();
        let any = |flags: &[bool]| operands.iter().any(|it| flags[it.index()]);
        let touches = nodes.contains(&id) || operands.iter().any(|it| nodes.contains(it));
        let waits = match graph.op(id) {
            Op::Scan(_) => true,
            Op::Reduce { .. } | Op::Contract(_) | Op::OverlapAdd(_) => !touches,
            _ => false,
        };
        is_late.push(any(&is_late) || waits && any(&follows));
        follows.push(touches || any(&follows));
    }
    is_late
}

fn compute_again<'b>(
    graph: &Graph,
    wanted: NodeId,
    expansion: &Expansion,
    first_operands: &HashMap<NodeId, Vec<Tracer<'b>>>,
    again: &mut HashMap<NodeId, Tracer<'b>>,
) -> Tracer<'b> {
    let is_missing = |id: &NodeId| expansion.nodes.contains(id) && !again.contains_key(id);
    let mut missing = Vec::from_iter(Some(wanted).filter(is_missing));
    for id in expansion.nodes.range(..=wanted).rev() {
        if missing.contains(id) {
            missing.extend(graph.operands(*id).iter().map(|it| it.node).filter(is_missing));
        }
    }
    for id in missing.into_iter().sorted().dedup() {
        let (mut operands, builder) =
            (first_operands[&id].clone(), first_operands[&id][0].builder());
        let _at = builder.at(graph.location(id).clone());
        let mut is_new = false;
        for (operand, value) in operands.iter_mut().zip(graph.operands(id)) {
            if expansion.nodes.contains(&value.node) {
                (*operand, is_new) = (again[&value.node], true);
            }
        }
        // The marker keeps the builder from finding the first copy. It also lets later rewrites
        // treat the new one as a gradient's work, which it is.
        if let Some(operand) = operands.iter_mut().find(|it| !is_new && it.rank() > 0) {
            *operand = builder.apply(Op::Cotangent, &[*operand]);
        }
        again.insert(id, builder.apply(graph.op(id).clone(), &operands));
    }
    again[&wanted]
}
