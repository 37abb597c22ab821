//! Tells a derived gradient from the forward graph.

use gradfuse_ir::{Graph, Op, Value};

use super::egraph::Origin;

/// For each node, whether it is a cotangent or is computed from one.
pub fn origins(graph: &Graph) -> Vec<Origin> {
    let mut origins = Vec::with_capacity(graph.node_count());
    for node in graph.node_ids() {
        let is_gradient = match graph.op(node) {
            Op::Cotangent => true,
            Op::Input { .. } => {
                graph.users(Value { node, result: 0 }).all(|user| *graph.op(user) == Op::Cotangent)
            }
            _ => graph.operands(node).iter().any(|it| origins[it.node.index()] == Origin::Gradient),
        };
        origins.push(if is_gradient { Origin::Gradient } else { Origin::Forward });
    }
    origins
}
