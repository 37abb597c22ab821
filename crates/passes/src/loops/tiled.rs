//! Chooses the contractions that become products, and what must be stored for them.

use std::collections::{BTreeMap, BTreeSet};

use gradfuse_ir::{Contraction, DType, Graph, NodeId, Op, Scalar, Target, Value};
use itertools::{Itertools, izip};

use super::materialize::needs_own_step;
use super::product::Form;
use crate::graph::constants::constant_nodes;

/// A contraction that becomes a product.
pub(super) struct Tiled {
    pub form: Form,
    /// The position of the operand that is the right factor.
    pub right: usize,
    pub right_is_constant: bool,
    /// The contraction, and the nodes that need only one element of it for one of theirs, in order.
    pub epilogue: Vec<NodeId>,
    /// The last of those through which all uses of the contraction pass.
    pub outlet: NodeId,
}

pub(super) type Tilings = BTreeMap<NodeId, Tiled>;

/// The products, and the nodes that they read from memory or write.
pub(super) fn tilings(graph: &Graph, target: Target) -> (Tilings, BTreeSet<NodeId>) {
    let constant = constant_nodes(graph);
    let tiling = |id| match graph.op(id) {
        Op::Contract(contraction) => Some((id, tiling(graph, id, contraction, &constant, target)?)),
        _ => None,
    };
    let mut tilings: Tilings = graph.node_ids().filter_map(tiling).collect();
    find_epilogues(graph, &constant, &mut tilings);
    let outputs = graph.outputs().map(|(_, value)| value.node).collect();
    for tiled in tilings.values_mut() {
        tiled.outlet = outlet(graph, &tiled.epilogue, &outputs);
    }
    let stored = stored_for(graph, &tilings, &constant, &outputs, target);
    (tilings, stored)
}

fn stored_for(
    graph: &Graph,
    tilings: &Tilings,
    constant: &[bool],
    outputs: &BTreeSet<NodeId>,
    target: Target,
) -> BTreeSet<NodeId> {
    let mut stored = BTreeSet::new();
    for (&id, tiled) in tilings {
        stored.insert(tiled.outlet);
        stored.extend(tiled.epilogue.iter().filter(|node| outputs.contains(node)));
        // A folded bias is worked out once.
        let inputs = tiled.epilogue[1..].iter().flat_map(|&node| graph.operands(node));
        let inputs = inputs.filter(|&it| constant[it.node.index()] && graph.ty(it).rank() > 0);
        stored.extend(
            inputs
                .map(|it| source(graph, it, false).node)
                .filter(|&it| graph.op(it).is_elementwise()),
        );
        for (position, operand) in graph.operands(id).into_iter().enumerate() {
            // The host reads this factor an element at a time, so any work on it would be slow.
            let is_bare = matches!(target, Target::Cpu(_))
                && tiled.form == Form::Dense
                && position != tiled.right;
            stored.insert(source(graph, operand, is_bare).node);
        }
    }
    stored.retain(|&id| !matches!(graph.op(id), Op::Input { .. } | Op::Constant { .. }));
    stored
}

fn tiling(
    graph: &Graph,
    id: NodeId,
    contraction: &Contraction,
    constant: &[bool],
    target: Target,
) -> Option<Tiled> {
    let (ty, operands) = (&graph.node(id).types[0], graph.operands(id));
    let looped = |letters: &[u8], value| {
        let axes = izip!(letters, &graph.ty(value).shape).filter(|(_, length)| !length.is(1));
        axes.map(|(&letter, _)| letter).collect_vec()
    };
    let result = looped(&contraction.result, Value { node: id, result: 0 });
    let factors = [0, 1].map(|k| looped(contraction.operands()[k], operands[k]));
    let is_empty = operands.iter().any(|&operand| graph.ty(operand).elements().is(0));
    let has_terms = factors[0].iter().any(|letter| !result.contains(letter));
    let last = result.last().filter(|_| ty.dtype.is_float() && has_terms && !is_empty)?;
    let own_axes = |k: usize| factors[k].iter().filter(|it| !factors[1 - k].contains(it)).count();
    let is_constant = |k: usize| constant[operands[k].node.index()];

    let (form, right) = match factors.iter().positions(|own| own.contains(last)).exactly_one() {
        Ok(right) => (Form::Dense, right),
        Err(_) => (Form::Channelwise, usize::from(own_axes(0) >= own_axes(1))),
    };
    let has_rows = own_axes(1 - right) > 0;
    let pays = match target {
        Target::Cpu(_) => has_rows || (form == Form::Dense && is_constant(right)),
        Target::Cuda { .. } => has_rows && form == Form::Dense,
    };
    let right_is_constant = is_constant(right);
    pays.then(|| Tiled { form, right, right_is_constant, epilogue: vec![id], outlet: id })
}

/// The value of which a factor is a view. Unless it `is_bare`, it may also be widened, and padded
/// with zeros.
fn source(graph: &Graph, mut value: Value, is_bare: bool) -> Value {
    loop {
        let operands = graph.operands(value.node);
        let is_zero = |fill: Value| matches!(graph.op(fill.node), Op::Scalar(it, _) if *it == Scalar::Float(0.0));
        let passes = match graph.op(value.node) {
            Op::Pad(_) => !is_bare && is_zero(operands[1]),
            Op::Cast(DType::F32) => {
                !is_bare && graph.ty(operands[0]).dtype.arithmetic() == DType::F32
            }
            op => op.is_view(),
        };
        if !passes {
            return value;
        }
        value = operands[0];
    }
}

/// A node joins the last step that it waits for, if every way from there keeps elements in place.
fn find_epilogues(graph: &Graph, constant: &[bool], tilings: &mut Tilings) {
    let elements = |id: NodeId| graph.node(id).types[0].elements();
    let (mut awaited, mut is_member): (Vec<Option<NodeId>>, Vec<bool>) = Default::default();
    for id in graph.node_ids() {
        let op = graph.op(id);
        let producers = graph.operands(id).iter().map(|operand| operand.node.index()).collect_vec();
        let last = match needs_own_step(op) && !constant[id.index()] {
            true => Some(id),
            false => producers.iter().filter_map(|&node| awaited[node]).max(),
        };
        let joins = |step: &NodeId| {
            (op.is_elementwise() || matches!(op, Op::Reshape(_)))
                && producers.iter().all(|&node| awaited[node] != last || is_member[node])
                && elements(id) == elements(*step)
        };
        let joined = last.filter(joins).and_then(|step| tilings.get_mut(&step));
        let joined = joined.map(|tiled| tiled.epilogue.push(id));
        is_member.push(joined.is_some() || tilings.contains_key(&id));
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
