//! Counts the ops of a file, in its subgraphs and functions too, before any is imported.

use std::collections::HashMap;

use gradfuse_import::{OpCounts, check_node_count};
use gradfuse_ir::limits::MAX_NESTING;
use gradfuse_ir::{Error, Result};

use crate::ops;
use crate::proto::{NodeProto, OperatorSetIdProto};
use crate::scope::{Callee, Functions};

/// A function's nodes count once, however often it is called.
#[derive(Default)]
struct Counter {
    counts: OpCounts,
    functions: HashMap<(String, String), InlinedSize>,
}

/// The size of some nodes once every call is replaced by its function's body.
#[derive(Clone, Copy, Default)]
struct InlinedSize {
    nodes: usize,
    depth: usize,
}

pub(crate) fn of(
    nodes: &[NodeProto],
    opsets: &[OperatorSetIdProto],
    functions: &Functions,
) -> Result<OpCounts> {
    let mut counter = Counter::default();
    counter.count(nodes, opsets, functions, 0).map(|_| counter.counts)
}

impl Counter {
    fn count(
        &mut self,
        nodes: &[NodeProto],
        opsets: &[OperatorSetIdProto],
        functions: &Functions,
        depth: usize,
    ) -> Result<InlinedSize> {
        let mut size = InlinedSize { nodes: nodes.len(), depth: 0 };
        size.check(depth)?;
        for node in nodes {
            *self.counts.by_op.entry(node.qualified_op()).or_default() += 1;
            for graph in node.attribute.iter().filter(|attribute| !attribute.g.is_empty()) {
                size.include(self.count(&graph.graph()?.node, opsets, functions, depth + 1)?);
            }
            match functions.callee(node, opsets) {
                Some(Callee::Function(function)) => {
                    let key = (node.qualified_op(), node.overload.clone());
                    if !self.functions.contains_key(&key) {
                        let own_opsets = &function.opset_import;
                        let body = self.count(&function.node, own_opsets, functions, depth + 1)?;
                        self.functions.insert(key.clone(), body);
                    }
                    size.include(self.functions[&key]);
                }
                None if !node.is_constant() => self.refuse(node, opsets),
                _ => {}
            }
            size.check(depth)?;
        }
        Ok(size)
    }

    fn refuse(&mut self, node: &NodeProto, opsets: &[OperatorSetIdProto]) {
        self.counts.unsupported.entry(node.qualified_op()).or_insert_with(|| {
            let opset = ops::opset(&node.domain, opsets);
            let opset = opset.map_or("no opset".into(), |version| format!("opset {version}"));
            format!("{opset}, first at `{}`", node.label())
        });
    }
}

impl InlinedSize {
    fn include(&mut self, inner: Self) {
        self.nodes += inner.nodes;
        self.depth = self.depth.max(inner.depth + 1);
    }

    fn check(self, outer_depth: usize) -> Result<()> {
        let Self { nodes, depth } = self;
        check_node_count(nodes)?;
        if outer_depth + depth > MAX_NESTING {
            let what = "subgraphs and calls of functions";
            return Err(Error::Limit(format!("{what} nest past the limit of {MAX_NESTING}")));
        }
        Ok(())
    }
}
