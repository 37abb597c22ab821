//! Replaces each composite op with its definition.

use std::sync::Arc;

use gradfuse_ir::{Graph, Op, Result, Scan};

/// The same graph in primitives alone, in the bodies of scans too.
pub fn decompose(graph: &Graph) -> Result<Graph> {
    graph.rebuild(|builder, id, operands| match graph.op(id) {
        Op::Composite(composite) => composite.expand(builder, operands),
        Op::Scan(scan) => {
            let body = Arc::new(decompose(&scan.body)?);
            builder.add(Op::Scan(Scan { body, ..scan.clone() }), operands)
        }
        primitive => builder.add(primitive.clone(), operands),
    })
}
