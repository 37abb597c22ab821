//! Replaces each composite op with its definition.

use std::sync::Arc;

use gradfuse_ir::{Graph, Nested, Op, Result, Scan};

/// The same graph in primitives alone, in its bodies too.
pub fn decompose(graph: &Graph) -> Result<Graph> {
    graph.rebuild(|builder, id, operands| match graph.op(id).nested() {
        Some(Nested::Composite(composite)) => composite.expand(builder, operands),
        Some(Nested::Scan(scan)) => {
            let body = Arc::new(decompose(&scan.body)?);
            builder.add(Op::Scan(Scan { body, ..scan.clone() }), operands)
        }
        Some(Nested::Control(control)) => {
            builder.add(Op::Control(control.map(decompose, Clone::clone)?), operands)
        }
        None => builder.add(graph.op(id).clone(), operands),
    })
}
