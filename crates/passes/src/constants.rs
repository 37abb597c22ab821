//! Finds the values that are the same in every run.

use gradfuse_ir::{Dim, Graph, Op};

/// For each node, whether it depends on no input and no open dim.
pub(crate) fn constant_nodes(graph: &Graph) -> Vec<bool> {
    let mut constant: Vec<bool> = Vec::with_capacity(graph.node_count());
    for id in graph.node_ids() {
        let lengths = graph.node(id).types.iter().flat_map(|ty| &ty.shape);
        let is_constant = !matches!(graph.op(id), Op::Input { .. } | Op::Dim(..))
            && lengths.map(Dim::as_constant).all(|length| length.is_some())
            && graph.operands(id).iter().all(|operand| constant[operand.node.index()]);
        constant.push(is_constant);
    }
    constant
}
