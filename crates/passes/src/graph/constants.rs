//! Finds the values that are the same in every run.

use std::collections::HashSet;

use gradfuse_ir::{DType, Dim, Graph, NodeId, Op, Type, Value};

/// A weight of bytes with this many elements is quantised, and never kept in a wider form.
pub(crate) const LEAST_QUANTIZED: i64 = 1 << 14;

/// For each node, whether it depends on no input and no open dim. The floats that a quantised weight
/// stands for do not count, since each run decodes them.
pub(crate) fn constant_nodes(graph: &Graph) -> Vec<bool> {
    constant_nodes_given(graph, &HashSet::new())
}

/// The same for a body, some of whose inputs are `fixed`.
pub(crate) fn constant_nodes_given(graph: &Graph, fixed: &HashSet<NodeId>) -> Vec<bool> {
    let mut constant: Vec<bool> = Vec::with_capacity(graph.node_count());
    for id in graph.node_ids() {
        let lengths = graph.node(id).types.iter().flat_map(|ty| &ty.shape);
        let is_constant = !matches!(graph.op(id), Op::Input { .. } | Op::Dim(..) | Op::Control(_))
            && lengths.map(Dim::as_constant).all(|length| length.is_some())
            && graph.operands(id).iter().all(|operand| constant[operand.node.index()]);
        constant.push(is_constant || fixed.contains(&id));
    }
    let mut is_decoded = Vec::with_capacity(constant.len());
    for id in graph.node_ids() {
        let is_large = |ty: &&Type| ty.elements().as_constant() >= Some(LEAST_QUANTIZED);
        let large = graph.node(id).types.first().filter(|ty| constant[id.index()] && is_large(ty));
        is_decoded.push(large.is_some_and(|ty| match graph.op(id) {
            Op::Constant { .. } => matches!(ty.dtype, DType::I8 | DType::U8),
            _ => graph.operands(id).iter().any(|operand| is_decoded[operand.node.index()]),
        }));
        if is_decoded[id.index()] && large.is_some_and(|ty| ty.dtype.is_float()) {
            constant[id.index()] = false;
        }
    }
    constant
}

/// The number in every element of `value`, if that is a literal or a weight of one element.
pub(crate) fn literal(graph: &Graph, mut value: Value) -> Option<f64> {
    loop {
        match graph.op(value.node) {
            Op::Scalar(number, _) => return Some(number.as_f64()),
            Op::Constant { tensor, .. } if tensor.len() == 1 => {
                return tensor.values().next().map(|number| number.as_f64());
            }
            op if op.is_view() => {
                value = graph.operands(value.node)[0];
            }
            _ => return None,
        }
    }
}

/// The value that views and casts have made `value` from.
pub(crate) fn viewed(graph: &Graph, mut value: Value) -> Value {
    while graph.op(value.node).is_view() || matches!(graph.op(value.node), Op::Cast(_)) {
        value = graph.operands(value.node)[0];
    }
    value
}
