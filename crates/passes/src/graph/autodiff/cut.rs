//! Which values a forward pass keeps for a backward one.
//!
//! Each value that the backward pass reads is either kept or computed again, and then its operands
//! are read. The cheapest choice is a minimum cut. A node has one vertex for "it is computed
//! again" and one for each result, "it is at hand"; a statement holds on the side of the sink.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::{Graph, NodeId, Op, SizeHints, Value};
use itertools::{Itertools, chain};
use petgraph::algo::dinics;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, EdgeRef};

use crate::target::costs::{self, Cost};

/// More than any sum of other costs.
pub(super) const NEVER: Cost = 1 << 100;

/// The most nodes in one cut. The bound keeps the time linear in the size of the graph.
const CUT_NODES: usize = 256;

pub(super) struct Cut<'g> {
    pub graph: &'g Graph,
    pub cost_to_compute: &'g dyn Fn(NodeId) -> Cost,
    pub cost_to_keep: &'g dyn Fn(Value) -> Cost,
}

impl Cut<'_> {
    /// The values to keep so that `results` follow from them and from `cotangents`. What does not
    /// depend on `varying` is always computed again.
    pub fn kept(&self, varying: &[Value], cotangents: &[Value], results: &[Value]) -> Vec<Value> {
        let graph = self.graph;
        let (forward, backward) = (downstream(graph, varying), downstream(graph, cotangents));
        let operands = backward.iter().flat_map(|&id| graph.operands(id));
        let mut read = chain!(results.iter().copied(), operands).collect();
        let open = graph.node_ids().filter(|id| forward.contains(id) && !backward.contains(id));
        let open = open.collect_vec();
        open.rchunks(CUT_NODES).flat_map(|nodes| self.among(nodes, &mut read)).sorted().collect()
    }

    /// The results of `nodes` to keep. What the others are computed from is added to `read`.
    fn among(&self, nodes: &[NodeId], read: &mut HashSet<Value>) -> Vec<Value> {
        let graph = self.graph;
        let mut network = DiGraph::<(), Cost>::new();
        let (source, sink) = (network.add_node(()), network.add_node(()));
        let (mut at_hand, mut again) = (HashMap::new(), Vec::new());
        for &id in nodes {
            let computed = network.add_node(());
            again.push((id, computed));
            network.add_edge(source, computed, (self.cost_to_compute)(id));
            for &operand in graph.operands(id).iter().filter_map(|operand| at_hand.get(operand)) {
                network.add_edge(operand, computed, NEVER);
            }
            for value in graph.results(id) {
                let vertex = network.add_node(());
                network.add_edge(computed, vertex, (self.cost_to_keep)(value));
                if read.contains(&value) {
                    network.add_edge(vertex, sink, NEVER);
                }
                at_hand.insert(value, vertex);
            }
        }

        let (holds, mut kept) = (sink_side(&network, source, sink), Vec::new());
        for (id, computed) in again {
            if holds.contains(&computed) {
                read.extend(graph.operands(id));
            } else {
                kept.extend(graph.results(id).filter(|value| holds.contains(&at_hand[value])));
            }
        }
        kept
    }
}

pub(super) fn arithmetic(graph: &Graph, id: NodeId, hints: &SizeHints) -> Cost {
    if matches!(graph.op(id), Op::Input { .. }) {
        return NEVER;
    }
    let values = chain!(graph.operands(id), graph.results(id));
    let elements = values.map(|value| hints.elements(graph.ty(value))).max().unwrap_or(0);
    Cost::from(costs::standalone(graph.op(id))) * elements
}

/// The nodes of `inputs`, and all the nodes that depend on them.
pub(super) fn downstream(graph: &Graph, inputs: &[Value]) -> HashSet<NodeId> {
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
