//! Which values the forward steps of a scan save for the backward ones.
//!
//! Each value that a backward step reads is either loaded or computed again, and then its operands
//! are read. The cheapest choice is a minimum cut. A node has one vertex for "it is computed
//! again" and one for each result, "it is at hand"; a statement holds on the side of the sink.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::{BinaryOp, Graph, NodeId, Op, Scan, UnaryOp, Value};
use itertools::{Itertools, chain};
use petgraph::algo::dinics;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, EdgeRef};

use crate::estimate::{Cost, elements};

/// More than any sum of other costs.
const NEVER: Cost = 1 << 100;

/// For each element, in the time of an addition. Saving also costs 1 for each byte.
const SAVE: Cost = 4;
const DIVIDE: Cost = 4;
const TRANSCENDENTAL: Cost = 16;

/// The most nodes in one cut. The bound keeps the time linear in the size of the step.
const CUT_NODES: usize = 256;

/// `step` is the body of `scan` with its gradient, for which it has further inputs and outputs.
pub(super) fn residuals(step: &Graph, scan: &Scan) -> Vec<Value> {
    let inputs = step.inputs().map(|(_, input)| input).collect_vec();
    let (own, cotangents) = inputs.split_at(scan.body.inputs().len());
    let (carries, sequences, _) = scan.split(own);
    let backward = downstream(step, cotangents);
    let mut changing = downstream(step, &[carries, sequences].concat());
    for element in sequences {
        changing.remove(&element.node);
    }
    // So memory stays in proportion to the state and the data, whatever a step makes of them.
    let largest = chain!(carries, sequences).map(|&input| elements(step.ty(input))).max();

    let results = step.outputs().skip(scan.body.outputs().len()).map(|(_, output)| output);
    let mut read = chain!(results, backward.iter().flat_map(|&id| step.operands(id))).collect();
    let open = step.node_ids().filter(|id| changing.contains(id) && !backward.contains(id));
    let open = open.collect_vec();
    let cuts = open.rchunks(CUT_NODES).map(|nodes| cut(step, nodes, largest, &mut read));
    cuts.flatten().sorted().collect()
}

/// The results of `nodes` to save. What the others are computed from is added to `read`.
fn cut(
    step: &Graph,
    nodes: &[NodeId],
    largest: Option<Cost>,
    read: &mut HashSet<Value>,
) -> Vec<Value> {
    let mut network = DiGraph::<(), Cost>::new();
    let (source, sink) = (network.add_node(()), network.add_node(()));
    let (mut at_hand, mut again) = (HashMap::new(), Vec::new());
    for &id in nodes {
        let computed = network.add_node(());
        again.push((id, computed));
        network.add_edge(source, computed, cost_to_compute(step, id));
        for &operand in step.operands(id).iter().filter_map(|operand| at_hand.get(operand)) {
            network.add_edge(operand, computed, NEVER);
        }
        for value in step.results(id) {
            let (vertex, count) = (network.add_node(()), elements(step.ty(value)));
            let each = SAVE + step.ty(value).dtype.size() as Cost;
            let is_large = Some(count) > largest || is_stack(step, value);
            network.add_edge(computed, vertex, if is_large { NEVER } else { count * each });
            if read.contains(&value) {
                network.add_edge(vertex, sink, NEVER);
            }
            at_hand.insert(value, vertex);
        }
    }

    let (holds, mut saved) = (sink_side(&network, source, sink), Vec::new());
    for (id, computed) in again {
        if holds.contains(&computed) {
            read.extend(step.operands(id));
        } else {
            saved.extend(step.results(id).filter(|value| holds.contains(&at_hand[value])));
        }
    }
    saved
}

/// A stack of stacks would gain an axis at each level of nested scans.
fn is_stack(step: &Graph, value: Value) -> bool {
    matches!(step.op(value.node), Op::Scan(inner) if value.result >= inner.carries)
}

fn cost_to_compute(step: &Graph, id: NodeId) -> Cost {
    use UnaryOp::{Cos, Erf, Exp, Log, Log1p, Sigmoid, Sin, Sqrt, Tanh};
    let each = match step.op(id) {
        Op::Input { .. } => return NEVER,
        Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_) | Op::Slice(_) | Op::Unfold(_) => 0,
        Op::Unary(Exp | Log | Log1p | Sigmoid | Tanh | Erf | Sin | Cos)
        | Op::Binary(BinaryOp::Pow | BinaryOp::Fmod)
        | Op::Contract(_)
        | Op::Scan(_) => TRANSCENDENTAL,
        Op::Unary(Sqrt) | Op::Binary(BinaryOp::Div) => DIVIDE,
        _ => 1,
    };
    let values = chain!(step.operands(id), step.results(id));
    each * values.map(|value| elements(step.ty(value))).max().unwrap_or(0)
}

/// The nodes of `inputs`, and all the nodes that depend on them.
fn downstream(graph: &Graph, inputs: &[Value]) -> HashSet<NodeId> {
    let mut found: HashSet<_> = inputs.iter().map(|input| input.node).collect();
    for id in graph.node_ids() {
        if graph.operands(id).iter().any(|operand| found.contains(&operand.node)) {
            found.insert(id);
        }
    }
    found
}

/// Of the minimum cuts, this takes the one nearest to the sink, which computes the least again.
fn sink_side(
    network: &DiGraph<(), Cost>,
    source: NodeIndex,
    sink: NodeIndex,
) -> HashSet<NodeIndex> {
    let (_, flows) = dinics(network, source, sink);
    let mut feeders = network.filter_map(|_, _| Some(()), |_, _| None);
    for (edge, flow) in network.edge_references().zip(flows) {
        if flow < *edge.weight() {
            feeders.add_edge(edge.target(), edge.source(), ());
        }
        if flow > 0 {
            feeders.add_edge(edge.source(), edge.target(), ());
        }
    }
    let mut search = Dfs::new(&feeders, sink);
    std::iter::from_fn(|| search.next(&feeders)).collect()
}
