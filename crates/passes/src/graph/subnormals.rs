//! Finds the values that need gradual underflow.
//!
//! Arithmetic on subnormals can be a hundred times slower, and exponentials, scans and matrix
//! products make them in bulk, so kernels flush them to zero. That is wrong where one is then
//! magnified, as in `log(x + 1e-38)`. A forward pass finds where subnormals can come from, and a
//! backward pass follows them from the ops that can tell them from 0.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::limits::LARGEST_SETTING;
use gradfuse_ir::{
    BinaryOp, Graph, NodeId, Op, OpKind, ReduceOp, UnaryOp, Value, moving_op, source_op,
};
use itertools::Itertools;

use crate::graph::constants::{literal, viewed};

/// Why a value may hold a subnormal. A use minds the causes from some one upwards.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    /// An exponential or a contraction may underflow.
    Underflow,
    /// An input or a weight may hold one.
    Data,
    /// A constant does hold one.
    Literal,
}

type Causes = HashMap<Value, Cause>;

/// The values that no kernel may flush as it reads or computes them.
pub(crate) fn gradual_values(graph: &Graph) -> HashSet<Value> {
    let causes = causes(graph);
    let mut minded = Causes::new();
    let mind = |minded: &mut Causes, value: Value, least: Cause| {
        if causes.get(&value).is_some_and(|&cause| cause >= least) {
            minded.entry(value).and_modify(|known| *known = least.min(*known)).or_insert(least);
        }
    };
    // Subnormals pile up from layer to layer, which one contraction alone cannot do.
    let underflowing = graph.node_ids().map(|id| graph.op(id)).filter(|op| underflows(op));
    let gains_by_flushing = !matches!(underflowing.collect_vec()[..], [] | [Op::Contract(_)]);
    let at_outputs = if gains_by_flushing { Cause::Literal } else { Cause::Underflow };
    for (_, output) in graph.outputs() {
        mind(&mut minded, output, at_outputs);
    }
    for id in graph.node_ids().rev() {
        let (op, operands) = (graph.op(id), graph.operands(id));
        // These are marked by their results, since they read their operands in loops of their own.
        if op.kind() == OpKind::Nested || matches!(op, Op::Contract(_)) {
            graph.results(id).for_each(|result| mind(&mut minded, result, Cause::Literal));
        }
        let inherited = graph.results(id).filter_map(|result| minded.get(&result).copied()).min();
        for (position, &operand) in operands.iter().enumerate() {
            let passed = inherited.and_then(|least| passed(op, least));
            for least in passed.into_iter().chain(magnified(graph, op, &operands, position)) {
                mind(&mut minded, operand, least);
            }
        }
    }
    minded.into_keys().collect()
}

/// What is minded in the operands of `op`, if causes from `least` up are minded in its result.
fn passed(op: &Op, least: Cause) -> Option<Cause> {
    use UnaryOp::*;
    match op {
        // These give the same for a subnormal as for 0.
        Op::Unary(Exp | Sigmoid) => None,
        Op::Contract(_) => Some(least.max(Cause::Data)),
        Op::Unary(Neg | Abs | Floor | Sqrt | Log | Log1p | Tanh | Erf | Sin | Cos | Not)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Select
        | Op::Cast(_)
        | Op::Reduce { .. }
        | Op::Scatter { .. }
        | Op::OverlapAdd(_)
        | Op::Scan(_)
        | Op::Control(_)
        | Op::Check(_)
        | Op::Composite(_)
        | source_op!()
        | moving_op!() => Some(least),
    }
}

/// The least cause that `op` minds in its operand at `position`.
fn magnified(graph: &Graph, op: &Op, operands: &[Value], position: usize) -> Option<Cause> {
    use {BinaryOp::*, UnaryOp::*};
    match op {
        Op::Unary(Log | Sqrt) => Some(Cause::Underflow),
        Op::Binary(Div | Fmod) if position == 1 => Some(Cause::Underflow),
        Op::Binary(Pow) => (position == 0).then_some(Cause::Underflow),
        Op::Binary(Mul | Div) => Some(Cause::Literal),
        Op::Unary(Floor) => Some(Cause::Data),
        Op::Cast(dtype) => (!dtype.is_float()).then_some(Cause::Data),
        Op::Compare(_) => (!has_normal_literal(graph, operands)).then_some(Cause::Data),
        Op::Unary(Neg | Abs | Exp | Log1p | Sigmoid | Tanh | Erf | Sin | Cos | Not)
        | Op::Binary(Add | Sub | Max | Min | And | Or | Xor | Shl | Shr | Fmod)
        | Op::Select
        | Op::Reduce { .. }
        | Op::Scatter { .. }
        | Op::Contract(_)
        | Op::OverlapAdd(_)
        | Op::Scan(_)
        | Op::Control(_)
        | Op::Check(_)
        | Op::Composite(_)
        | source_op!()
        | moving_op!() => None,
    }
}

fn causes(graph: &Graph) -> Causes {
    let mut causes = Causes::new();
    for id in graph.node_ids() {
        if let Some(cause) = cause_of(graph, id, &causes) {
            let floats = graph.results(id).filter(|&result| graph.ty(result).dtype.is_float());
            causes.extend(floats.map(|result| (result, cause)));
        }
    }
    causes
}

fn cause_of(graph: &Graph, id: NodeId, causes: &Causes) -> Option<Cause> {
    let operands = graph.operands(id);
    let given = operands.iter().filter_map(|operand| causes.get(operand).copied()).collect_vec();
    // A layer's bias is data, but a layer's result is not.
    let joined = given.iter().copied().find(|&it| it == Cause::Literal);
    let joined = joined.or(given.iter().copied().min());
    match graph.op(id) {
        Op::Input { .. } => Some(Cause::Data),
        Op::Constant { tensor, .. } if tensor.len() > LARGEST_SETTING => Some(Cause::Data),
        op @ (Op::Scalar(..) | Op::Constant { .. }) => holds_tiny(op).then_some(Cause::Literal),
        Op::Scan(_) | Op::Control(_) => has_literal(graph, id, causes).then_some(Cause::Literal),
        Op::Contract(_)
            if operands.iter().any(|&it| holds_tiny(graph.op(viewed(graph, it).node))) =>
        {
            joined
        }
        op if underflows(op) => Some(Cause::Underflow),
        Op::Unary(UnaryOp::Log | UnaryOp::Sqrt | UnaryOp::Cos | UnaryOp::Floor) => None,
        Op::Binary(BinaryOp::Add | BinaryOp::Sub) if has_normal_literal(graph, &operands) => None,
        Op::Binary(BinaryOp::Max)
            if operands
                .iter()
                .filter_map(|&it| literal(graph, it))
                .any(|it| it >= LEAST_NORMAL) =>
        {
            None
        }
        // The sum under a softmax has a term that is 1.
        Op::Reduce { op: ReduceOp::Sum, .. } => joined.filter(|&it| it > Cause::Underflow),
        Op::Dim(..)
        | Op::Iota(..)
        | Op::Unary(_)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Select
        | Op::Cast(_)
        | Op::Reduce { .. }
        | Op::Scatter { .. }
        | Op::Contract(_)
        | Op::OverlapAdd(_)
        | Op::Check(_)
        | Op::Composite(_)
        | moving_op!() => joined,
    }
}

fn underflows(op: &Op) -> bool {
    use UnaryOp::*;
    match op {
        Op::Unary(Exp | Sigmoid) | Op::Contract(_) | Op::Scan(_) | Op::Control(_) => true,
        Op::Unary(Neg | Abs | Floor | Sqrt | Log | Log1p | Tanh | Erf | Sin | Cos | Not)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Select
        | Op::Cast(_)
        | Op::Reduce { .. }
        | Op::Scatter { .. }
        | Op::OverlapAdd(_)
        | Op::Check(_)
        | Op::Composite(_)
        | source_op!()
        | moving_op!() => false,
    }
}

/// Whether a subnormal constant is in a node's operands, or anywhere in its body.
fn has_literal(graph: &Graph, id: NodeId, causes: &Causes) -> bool {
    holds_tiny(graph.op(id))
        || graph.operands(id).iter().any(|it| causes.get(it) == Some(&Cause::Literal))
}

/// That of f32, which an f64 may be cast to.
const LEAST_NORMAL: f64 = f32::MIN_POSITIVE as f64;

fn holds_tiny(op: &Op) -> bool {
    let is_tiny = |number: f64| number != 0.0 && number.abs() < LEAST_NORMAL;
    match op {
        Op::Scalar(value, _) => is_tiny(value.as_f64()),
        Op::Constant { tensor, .. } if tensor.len() <= LARGEST_SETTING => {
            tensor.values().any(|value| is_tiny(value.as_f64()))
        }
        _ => op.bodies().iter().any(|body| body.node_ids().any(|id| holds_tiny(body.op(id)))),
    }
}

fn has_normal_literal(graph: &Graph, operands: &[Value]) -> bool {
    operands.iter().filter_map(|&it| literal(graph, it)).any(|it| it.abs() >= LEAST_NORMAL)
}
