//! Finds the weights that have an entry for each class, by following that axis back from the logits.

use gradfuse_ir::{Dim, Graph, Op, Tensor, Value};
use itertools::Itertools;

pub struct ClassWeight<'g> {
    pub name: &'g str,
    pub tensor: &'g Tensor,
    pub axis: usize,
}

/// The graph's output is `[batch, frames, classes]`. `None` if the classes come from anything but
/// float weights.
pub fn class_weights(graph: &Graph) -> Option<Vec<ClassWeight<'_>>> {
    let (_, logits) = graph.outputs().next()?;
    let (mut waiting, mut seen, mut found) = (vec![(logits, 2)], Vec::new(), Vec::new());
    while let Some((value, axis)) = waiting.pop() {
        if seen.contains(&(value, axis)) {
            continue;
        }
        seen.push((value, axis));
        match graph.op(value.node) {
            Op::Constant { name: Some(name), tensor } if tensor.dtype().is_float() => {
                found.push(ClassWeight { name, tensor, axis });
            }
            _ => waiting.extend(sources(graph, value, axis)?),
        }
    }
    Some(found).filter(|it| !it.is_empty())
}

/// The operands' axes that become this axis of `value`.
fn sources(graph: &Graph, value: Value, axis: usize) -> Option<Vec<(Value, usize)>> {
    let (operands, ty) = (graph.operands(value.node), graph.ty(value));
    let (classes, from_end) = (&ty.shape[axis], ty.rank() - axis);
    let aligned = || {
        let own = |&it: &Value| Some((it, graph.ty(it).rank().checked_sub(from_end)?));
        let all = operands.iter().filter_map(own);
        all.filter(|&(it, axis)| graph.ty(it).shape[axis] == *classes).collect_vec()
    };
    Some(match graph.op(value.node) {
        Op::Transpose(order) => vec![(operands[0], order[axis])],
        Op::Reshape(_) => {
            let (inner, after): (_, Dim) =
                (&graph.ty(operands[0]).shape, ty.shape[axis + 1..].iter().product());
            let fits = |&at: &usize| {
                inner[at] == *classes && inner[at + 1..].iter().product::<Dim>() == after
            };
            vec![(operands[0], (0..inner.len()).find(fits)?)]
        }
        Op::Composite(op) => match op.name() {
            "matmul" if from_end == 1 => vec![(operands[1], graph.ty(operands[1]).rank() - 1)],
            "matmul" if from_end == 2 => {
                vec![(operands[0], graph.ty(operands[0]).rank().checked_sub(2)?)]
            }
            "conv" if axis == 1 => operands[1..].iter().map(|&it| (it, 0)).collect(),
            "softmax" | "log_softmax" | "relu" | "clip" => aligned(),
            _ => return None,
        },
        op if op.is_elementwise() || matches!(op, Op::Broadcast(_) | Op::Slice(_)) => aligned(),
        _ => return None,
    })
}
