//! Chooses the contractions that become matmuls, and what must be stored for them.

use std::collections::{BTreeMap, BTreeSet};

use gradfuse_ir::{Contraction, DType, Graph, NodeId, Op, OpKind, Scalar, Value};
use itertools::{Itertools, izip};

use super::materialize::needs_own_nest;
use crate::graph::axes::sides_of;
use crate::loop_ir::MatmulForm;
use crate::target::MatmulSupport;

/// A contraction that becomes a matmul.
pub(super) struct MatmulChoice {
    pub form: MatmulForm,
    /// The position of the operand that is on the right.
    pub rhs: usize,
    pub rhs_is_constant: bool,
    pub rhs_has_seven_bits: bool,
    /// The contraction, and the nodes that need only one element of it for one of theirs, in order.
    pub epilogue: Vec<NodeId>,
    /// The last of those through which all uses of the contraction pass.
    pub outlet: NodeId,
}

pub(super) type MatmulChoices = BTreeMap<NodeId, MatmulChoice>;

/// The matmuls, and the nodes that they read from memory or write.
pub(super) fn choose_matmuls(
    graph: &Graph,
    constant: &[bool],
    support: &MatmulSupport,
) -> (MatmulChoices, BTreeSet<NodeId>) {
    let choice_for = |id| match graph.op(id) {
        Op::Contract(contraction) => {
            Some((id, choice_for(graph, id, contraction, constant, support)?))
        }
        _ => None,
    };
    let mut choices: MatmulChoices = graph.node_ids().filter_map(choice_for).collect();
    find_epilogues(graph, constant, &mut choices);
    let outputs = graph.outputs().map(|(_, value)| value.node).collect();
    for choice in choices.values_mut() {
        choice.outlet = outlet(graph, &choice.epilogue, &outputs);
    }
    let stored = stored_for(graph, &choices, constant, &outputs, support);
    (choices, stored)
}

fn stored_for(
    graph: &Graph,
    choices: &MatmulChoices,
    constant: &[bool],
    outputs: &BTreeSet<NodeId>,
    support: &MatmulSupport,
) -> BTreeSet<NodeId> {
    let mut stored = BTreeSet::new();
    for (&id, choice) in choices {
        stored.insert(choice.outlet);
        stored.extend(choice.epilogue.iter().filter(|node| outputs.contains(node)));
        // A folded bias is worked out once.
        let inputs = choice.epilogue[1..].iter().flat_map(|&node| graph.operands(node));
        let inputs = inputs.filter(|&it| constant[it.node.index()] && graph.ty(it).rank() > 0);
        stored.extend(
            inputs
                .map(|it| source(graph, it, false).node)
                .filter(|&it| graph.op(it).is_elementwise()),
        );
        for (position, operand) in graph.operands(id).into_iter().enumerate() {
            let is_bare = position != choice.rhs
                && match choice.form {
                    MatmulForm::Gemm => !support.converts_lhs,
                    // Its vectors of channels would be gathered once for each tap.
                    MatmulForm::Depthwise => {
                        is_padded_transposition(graph, source(graph, operand, true))
                    }
                };
            stored.insert(source(graph, operand, is_bare).node);
        }
    }
    stored.retain(|&id| !matches!(graph.op(id), Op::Input { .. } | Op::Constant { .. }));
    stored
}

/// Whether all its elements are those of a weight with seven bits.
fn has_seven_bits(graph: &Graph, value: Value) -> bool {
    match graph.op(value.node) {
        Op::Constant { tensor, .. } => tensor.has_seven_bits(),
        op if op.is_view() || *op == Op::Cast(DType::I32) => {
            has_seven_bits(graph, graph.operands(value.node)[0])
        }
        _ => false,
    }
}

fn choice_for(
    graph: &Graph,
    id: NodeId,
    contraction: &Contraction,
    constant: &[bool],
    support: &MatmulSupport,
) -> Option<MatmulChoice> {
    let (ty, operands) = (&graph.node(id).types[0], graph.operands(id));
    let looped = |letters: &[u8], value| {
        let axes = izip!(letters, &graph.ty(value).shape).filter(|(_, length)| !length.is(1));
        axes.map(|(&letter, _)| letter).collect_vec()
    };
    let result = looped(&contraction.result, Value { node: id, result: 0 });
    let axes = [0, 1].map(|k| looped(contraction.operands()[k], operands[k]));
    let is_empty = operands.iter().any(|&operand| graph.ty(operand).elements().is(0));
    let has_terms = axes[0].iter().any(|letter| !result.contains(letter));
    let is_short = |&operand: &Value| {
        matches!(graph.ty(source(graph, operand, true)).dtype, DType::I8 | DType::U8 | DType::I16)
    };
    let is_of_short_integers =
        ty.dtype == DType::I32 && support.integers.is_some() && operands.iter().all(is_short);
    let last = result
        .last()
        .filter(|_| (ty.dtype.is_float() || is_of_short_integers) && has_terms && !is_empty)?;
    let own_axes = |k: usize| axes[k].iter().filter(|it| !axes[1 - k].contains(it)).count();
    let is_constant = |k: usize| constant[operands[k].node.index()];

    let (form, rhs) = match axes.iter().positions(|own| own.contains(last)).exactly_one() {
        Ok(rhs) => (MatmulForm::Gemm, rhs),
        Err(_) => (MatmulForm::Depthwise, usize::from(own_axes(0) >= own_axes(1))),
    };
    let has_rows = own_axes(1 - rhs) > 0;
    let has_few_rows = sides_of(graph, id)[1 - rhs].range().1 <= support.few_rows.into();
    let needs_transposing = axes[rhs].last().is_some_and(|letter| !result.contains(letter));
    let pays = match form {
        MatmulForm::Gemm if support.gemv && is_constant(rhs) => true,
        MatmulForm::Gemm => has_rows && !(has_few_rows && needs_transposing),
        MatmulForm::Depthwise => has_rows && support.depthwise && ty.dtype.is_float(),
    };
    let rhs_is_constant = is_constant(rhs);
    let rhs_has_seven_bits = is_of_short_integers && has_seven_bits(graph, operands[rhs]);
    pays.then(|| MatmulChoice {
        form,
        rhs,
        rhs_is_constant,
        rhs_has_seven_bits,
        epilogue: vec![id],
        outlet: id,
    })
}

/// Whether a pad reads a tensor that lies with another axis last.
fn is_padded_transposition(graph: &Graph, padded: Value) -> bool {
    let Op::Pad(_) = graph.op(padded.node) else { return false };
    let x = graph.operands(padded.node)[0];
    matches!(graph.op(x.node), Op::Transpose(order) if order.last() != order.iter().max())
}

/// The value of which an operand is a view. Unless it `is_bare`, a float may also be widened, and
/// padded with zeros.
pub(super) fn source(graph: &Graph, mut value: Value, is_bare: bool) -> Value {
    loop {
        let operands = graph.operands(value.node);
        let is_zero = |fill: Value| matches!(graph.op(fill.node), Op::Scalar(it, _) if *it == Scalar::Float(0.0));
        let passes = match graph.op(value.node) {
            Op::Pad(_) => !is_bare && is_zero(operands[1]),
            Op::Cast(DType::F32) => {
                !is_bare && graph.ty(operands[0]).dtype.arithmetic() == DType::F32
            }
            // Short integers are multiplied as they are stored.
            Op::Cast(DType::I32) => {
                matches!(graph.ty(operands[0]).dtype, DType::I8 | DType::U8 | DType::I16)
            }
            op => op.is_view() || op.kind() == OpKind::Marker,
        };
        if !passes {
            return value;
        }
        value = operands[0];
    }
}

/// A node joins the last nest that it waits for, if every way from there keeps elements in place.
fn find_epilogues(graph: &Graph, constant: &[bool], choices: &mut MatmulChoices) {
    let elements = |id: NodeId| graph.node(id).types[0].elements();
    let (mut awaited, mut is_member): (Vec<Option<NodeId>>, Vec<bool>) = Default::default();
    for id in graph.node_ids() {
        let op = graph.op(id);
        let producers = graph.operands(id).iter().map(|operand| operand.node.index()).collect_vec();
        let last = match needs_own_nest(op) && !constant[id.index()] {
            true => Some(id),
            false => producers.iter().filter_map(|&node| awaited[node]).max(),
        };
        let joins = |nest: &NodeId| {
            (op.is_elementwise() || matches!(op, Op::Reshape(_)))
                && producers.iter().all(|&node| awaited[node] != last || is_member[node])
                && elements(id) == elements(*nest)
        };
        let joined = last.filter(joins).and_then(|nest| choices.get_mut(&nest));
        let joined = joined.map(|choice| choice.epilogue.push(id));
        is_member.push(joined.is_some() || choices.contains_key(&id));
        awaited.push(last);
    }
}

fn outlet(graph: &Graph, epilogue: &[NodeId], outputs: &BTreeSet<NodeId>) -> NodeId {
    let (mut outlet, mut last_use) = (epilogue[0], epilogue[0]);
    for &node in epilogue {
        if last_use <= node {
            outlet = node;
        }
        let users = graph.users(Value { node, result: 0 }).collect_vec();
        if outputs.contains(&node) || users.iter().any(|it| epilogue.binary_search(it).is_err()) {
            break;
        }
        last_use = users.into_iter().fold(last_use, NodeId::max);
    }
    outlet
}
