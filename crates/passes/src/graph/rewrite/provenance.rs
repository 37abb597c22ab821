//! Tells a derived gradient from the forward graph.

use gradfuse_ir::{Graph, Op, Value};

use super::egraph::Provenance;

/// For each node, whether it is a cotangent or is computed from one.
pub fn provenances(graph: &Graph) -> Vec<Provenance> {
    let mut provenances = Vec::with_capacity(graph.node_count());
    for node in graph.node_ids() {
        let is_gradient = match graph.op(node) {
            Op::Cotangent => true,
            Op::Input { .. } => {
                graph.users(Value { node, result: 0 }).all(|user| *graph.op(user) == Op::Cotangent)
            }
            _ => graph
                .operands(node)
                .iter()
                .any(|it| provenances[it.node.index()] == Provenance::Gradient),
        };
        provenances.push(if is_gradient { Provenance::Gradient } else { Provenance::Forward });
    }
    provenances
}
