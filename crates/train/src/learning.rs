//! What training needs to know about a model that was made for inference.

use std::collections::HashSet;

use gradfuse_compiler::Model;
use gradfuse_ir::{
    Attribute, Dim, Graph, NodeId, Op, OpKind, Result, Tensor, UnaryOp, Value, resolve_axis,
};
use itertools::Itertools;

/// Heuristics for fine-tuning a [`Model`] that was exported for inference.
///
/// ```
/// use gradfuse::{Learning, Model};
///
/// let text = "gradfuse 1
/// input x: f32[N, 2]
/// weight scale: f32[2] = [1, 2]
/// weight epsilon: f32[] = [1e-5]
/// output y = softmax(x * scale + epsilon)";
/// assert_eq!(Model::from_text(text)?.without_final_softmax()?.learned_weights(), ["scale"]);
/// # Ok::<(), gradfuse::Error>(())
/// ```
pub trait Learning {
    /// The model with logits in place of each output that is their softmax or its logarithm.
    fn without_final_softmax(&self) -> Result<Model>;

    /// The axis of the first output of three axes of floats on which its last softmax, product or
    /// convolution puts the classes. `None` if it ends in no such layer.
    fn class_axis(&self) -> Option<usize>;

    /// The float weights that an output depends on, but for those that training should leave alone:
    /// single numbers, such as an epsilon; masks; running statistics; and the first states of
    /// recurrences.
    fn learned_weights(&self) -> Vec<&str>;

    /// These weights, and all that the data has passed through by the time that it meets them.
    fn weights_up_to(&self, names: &[&str]) -> Vec<&str>;
}

impl Learning for Model {
    fn without_final_softmax(&self) -> Result<Self> {
        let graph = self.graph();
        let dropped: HashSet<_> =
            graph.outputs().flat_map(|(_, value)| final_softmax(graph, value)).flatten().collect();
        self.with_graph(graph.rebuild(|builder, id, operands| match dropped.contains(&id) {
            true => Ok(operands.to_vec()),
            false => builder.add(graph.op(id).clone(), operands),
        })?)
    }

    fn class_axis(&self) -> Option<usize> {
        let graph = self.graph();
        let is_scores = |&it: &Value| graph.ty(it).rank() == 3 && graph.ty(it).dtype.is_float();
        let mut from_data = vec![false; graph.node_count()];
        for id in graph.node_ids() {
            from_data[id.index()] = matches!(graph.op(id), Op::Input { .. })
                || graph.operands(id).iter().any(|it| from_data[it.node.index()]);
        }
        class_axis(graph, graph.outputs().map(|(_, value)| value).find(is_scores)?, &from_data)
    }

    fn learned_weights(&self) -> Vec<&str> {
        let graph = self.graph();
        let (live, fixed) = (graph.live_nodes(), statistics_and_first_states(graph));
        let is_learned = |tensor: &Tensor, value: Value| {
            tensor.dtype().is_float()
                && tensor.len() > 1
                && live[value.node.index()]
                && !fixed.contains(&value)
                && !is_mask(tensor)
        };
        let learned = graph.weights().filter(|&(_, tensor, value)| is_learned(tensor, value));
        learned.map(|(name, ..)| name).collect()
    }

    fn weights_up_to(&self, names: &[&str]) -> Vec<&str> {
        let graph = self.graph();
        let mut data: HashSet<_> = graph.inputs().map(|(_, input)| input.node).collect();
        let named = graph.weights().filter(|(name, ..)| names.contains(name));
        let mut reached: HashSet<_> = named.map(|(.., value)| value.node).collect();
        for id in graph.node_ids() {
            let operands = graph.operands(id);
            let is_waiting = |it: &Value| reached.contains(&it.node) && !data.contains(&it.node);
            if operands.iter().any(is_waiting) {
                reached.insert(id);
            }
            if operands.iter().any(|operand| data.contains(&operand.node)) {
                data.insert(id);
            }
        }
        for id in graph.node_ids().rev() {
            if reached.contains(&id) {
                reached.extend(graph.operands(id).iter().map(|operand| operand.node));
            }
        }
        let weights = graph.weights().filter(|(.., value)| reached.contains(&value.node));
        weights.map(|(name, ..)| name).collect()
    }
}

/// The softmax that only permutations, casts and a logarithm separate from `output`, and that logarithm.
fn final_softmax(graph: &Graph, output: Value) -> Option<Vec<NodeId>> {
    let (mut node, mut found) = (output.node, Vec::new());
    loop {
        match graph.op(node) {
            Op::Composite(op) if matches!(op.name(), "softmax" | "log_softmax") => {
                found.push(node);
                return Some(found);
            }
            Op::Unary(UnaryOp::Log) if found.is_empty() => found.push(node),
            Op::Cast(_) => {}
            op if op.kind() == OpKind::Permutation => {}
            _ => return None,
        }
        node = graph.operands(node)[0].node;
    }
}

fn class_axis(graph: &Graph, output: Value, from_data: &[bool]) -> Option<usize> {
    // For each axis of `value`, the output's axis that it becomes.
    let (mut value, mut axes) = (output, vec![Some(0), Some(1), Some(2)]);
    loop {
        let operands = graph.operands(value.node);
        let at = operands.iter().position(|it| from_data[it.node.index()])?;
        let (ty, inner) = (graph.ty(value), graph.ty(operands[at]));
        match graph.op(value.node) {
            Op::Composite(op) => {
                let given = op.attributes().iter().find_map(|(key, value)| match value {
                    Attribute::Int(axis) if *key == "axis" => axis.as_constant(),
                    _ => None,
                });
                let axis = match op.name() {
                    "softmax" | "log_softmax" => given.unwrap_or(-1),
                    "matmul" => -1 - at as i64,
                    "conv" => 1,
                    _ => return None,
                };
                return axes[resolve_axis(axis, ty.rank()).ok()?];
            }
            Op::Transpose(order) => {
                axes = (0..order.len()).sorted_by_key(|&it| order[it]).map(|it| axes[it]).collect();
            }
            // These can be followed if they only add or drop axes of length 1.
            Op::Reshape(_) | Op::Unary(_) | Op::Binary(_) | Op::Cast(_) => {
                let mut long = ty.shape.iter().zip(axes).filter(|(length, _)| !length.is(1));
                let kept = |length: &Dim| match length.is(1) {
                    true => Some(None),
                    false => long.next().filter(|it| it.0 == length).map(|it| it.1),
                };
                axes = inner.shape.iter().map(kept).collect::<Option<_>>()?;
            }
            _ => return None,
        }
        value = operands[at];
    }
}

/// It has an infinity, or else only zeros and numbers that stand for minus infinity.
fn is_mask(tensor: &Tensor) -> bool {
    const HIDES: f64 = -1e4;
    let values = || tensor.values().map(|element| element.as_f64());
    let is_additive = values().all(|it| it == 0.0 || it <= HIDES) && values().any(|it| it != 0.0);
    is_additive || !values().all(f64::is_finite)
}

fn statistics_and_first_states(graph: &Graph) -> HashSet<Value> {
    /// The input, the scale and the bias of a batch norm come before its statistics.
    const FIRST: usize = 3;
    let of_node = |id| match graph.op(id) {
        Op::Composite(op) if op.name() == "batch_norm" => {
            graph.operands(id).split_off(op.given()[..FIRST].iter().filter(|&&it| it).count())
        }
        Op::Scan(scan) => scan.split(&graph.operands(id)[1..]).0.to_vec(),
        _ => Vec::new(),
    };
    let source = |mut value: Value| {
        while graph.op(value.node).is_view() || matches!(graph.op(value.node), Op::Cast(_)) {
            value = graph.operands(value.node)[0];
        }
        value
    };
    graph.node_ids().flat_map(of_node).map(source).collect()
}
