//! Which values depend on which, result by result and through scans.
//!
//! The values of a scan's body are vertices too, and an edge leads from each next carry back to
//! the carry, so that a fixed point over the carries is plain reachability.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::{Graph, Nested, NodeId, Scan, Value};
use itertools::{Itertools, chain};
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};

/// Whether the results of a node with these operands depend on the one at a position. Scans are
/// not asked.
pub(crate) type Dependence = fn(&Graph, NodeId, &[Value], usize) -> bool;

/// Any use of an operand.
pub(crate) const ANY: Dependence = |_, _, _, _| true;

type Edges = DiGraph<(), ()>;
type Vertices = HashMap<Value, NodeIndex>;

pub(crate) struct Flow {
    edges: Edges,
    /// Those of the outermost graph.
    vertices: Vertices,
}

impl Flow {
    pub fn of(graph: &Graph, dependence: Dependence) -> Self {
        let mut edges = Edges::new();
        Self { vertices: add_graph(&mut edges, graph, dependence), edges }
    }

    /// The flow within a step and from each step to the next.
    pub fn of_body(scan: &Scan, dependence: Dependence) -> Self {
        let mut edges = Edges::new();
        Self { vertices: add_body(&mut edges, scan, dependence), edges }
    }

    /// `roots`, and all that they depend on.
    pub fn upstream(&self, roots: impl IntoIterator<Item = Value>) -> HashSet<Value> {
        self.reachable(roots, Direction::Incoming)
    }

    /// The values on any path from one of `starts` to one of `ends`.
    pub fn between(
        &self,
        starts: impl IntoIterator<Item = Value>,
        ends: impl IntoIterator<Item = Value>,
    ) -> HashSet<Value> {
        &self.reachable(starts, Direction::Outgoing) & &self.upstream(ends)
    }

    fn reachable(
        &self,
        roots: impl IntoIterator<Item = Value>,
        direction: Direction,
    ) -> HashSet<Value> {
        let mut seen = vec![false; self.edges.node_count()];
        let mut pending = roots.into_iter().map(|root| self.vertices[&root]).collect_vec();
        while let Some(vertex) = pending.pop() {
            if !std::mem::replace(&mut seen[vertex.index()], true) {
                pending.extend(self.edges.neighbors_directed(vertex, direction));
            }
        }
        let found = self.vertices.iter().filter(|(_, vertex)| seen[vertex.index()]);
        found.map(|(&value, _)| value).collect()
    }
}

/// The value of the body that each result of the scan comes from. For a carry that is the input,
/// which stands for both its initial value and its next one.
pub(crate) fn body_values(scan: &Scan) -> Vec<Value> {
    let (body, carries) = (&scan.body, scan.carries);
    chain(body.inputs().take(carries), body.outputs().skip(carries)).map(|(_, x)| x).collect()
}

fn add_graph(edges: &mut Edges, graph: &Graph, dependence: Dependence) -> Vertices {
    let values = graph.node_ids().flat_map(|id| graph.results(id));
    let vertices: Vertices = values.map(|value| (value, edges.add_node(()))).collect();
    for id in graph.node_ids() {
        let operands = graph.operands(id);
        match graph.op(id).nested() {
            Some(Nested::Scan(scan)) => {
                let inner = add_body(edges, scan, dependence);
                for ((_, input), operand) in scan.body.inputs().zip(&operands[1..]) {
                    edges.add_edge(vertices[operand], inner[&input], ());
                }
                for (result, source) in graph.results(id).zip(body_values(scan)) {
                    edges.add_edge(vertices[&operands[0]], vertices[&result], ());
                    edges.add_edge(inner[&source], vertices[&result], ());
                }
            }
            Some(Nested::Composite(_) | Nested::Control(_)) | None => {
                for position in
                    (0..operands.len()).filter(|&at| dependence(graph, id, &operands, at))
                {
                    for result in graph.results(id) {
                        edges.add_edge(vertices[&operands[position]], vertices[&result], ());
                    }
                }
            }
        }
    }
    vertices
}

fn add_body(edges: &mut Edges, scan: &Scan, dependence: Dependence) -> Vertices {
    let vertices = add_graph(edges, &scan.body, dependence);
    for ((_, carry), (_, next)) in scan.body.inputs().zip(scan.body.outputs()).take(scan.carries) {
        edges.add_edge(vertices[&next], vertices[&carry], ());
    }
    vertices
}
