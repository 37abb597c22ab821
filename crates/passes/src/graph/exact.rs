//! Finds the values that must be rounded just as they are written.
//!
//! A last bit becomes a whole step in `floor`, `fmod`, a comparison and a cast to an integer: with
//! `n / 24000 * 100` as `n * 0.0041666`, its `ceil` is one too high. It becomes a NaN under a root
//! or a logarithm: with an FMA, `a * a - b * b` may be negative where `a` equals `b`.

use std::collections::HashMap;

use gradfuse_ir::{
    BinaryOp, Comparison, Graph, Nested, NodeId, Op, Scan, UnaryOp, Value, moving_op, source_op,
};
use itertools::{Itertools, izip};

use crate::graph::constants::{literal, viewed};

/// Deeper than this, a length is more likely the count of a mean than part of a mask.
const POSITION_DEPTH: usize = 3;

/// A demand for the written rounding, by how far back from a value it reaches. None passes a
/// transcendental function, whose result is not exact anyway.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    /// Up to the nearest sum.
    Elementwise,
    /// Up to the nearest contraction.
    Reductions,
    /// Through one contraction, which may count or select. One `argmax` would otherwise cost a
    /// whole network its FMAs.
    Contraction,
}

#[derive(Default)]
pub(crate) struct Exact {
    values: HashMap<Value, Demand>,
    bodies: HashMap<NodeId, Exact>,
}

impl Exact {
    pub fn of(graph: &Graph) -> Self {
        let mut exact = Self::default();
        exact.propagate(graph);
        exact
    }

    pub fn contains(&self, value: Value) -> bool {
        self.values.contains_key(&value)
    }

    pub fn in_body(&self, scan: NodeId) -> &Self {
        &self.bodies[&scan]
    }

    /// The same for `graph`, which has one of `copies` for each value here.
    pub fn of_copy(&self, graph: &Graph, copies: &HashMap<Value, Value>) -> Self {
        let mut exact = Self::default();
        copies.iter().for_each(|(&value, &copy)| _ = exact.raise(copy, self.demand(value)));
        exact.propagate(graph);
        exact
    }

    fn propagate(&mut self, graph: &Graph) {
        for id in graph.node_ids().rev() {
            match graph.op(id).nested() {
                Some(Nested::Scan(scan)) => self.propagate_through(graph, id, scan),
                Some(Nested::Composite(_) | Nested::Control(_)) | None => {
                    self.propagate_to_operands(graph, id)
                }
            }
        }
    }

    fn propagate_to_operands(&mut self, graph: &Graph, id: NodeId) {
        let (op, operands) = (graph.op(id), graph.operands(id));
        // Unlike a sum of squares, one of differences can be rounded below 0.
        let may_cancel = matches!(op, Op::Reduce { .. })
            && *graph.op(operands[0].node) == Op::Binary(BinaryOp::Sub);
        let own = self.demand(Value { node: id, result: 0 });
        let inherited = if may_cancel { own } else { own.and_then(|it| passed(op, it)) };
        let demand = inherited.max(demanded(graph, id, &operands));
        for operand in operands.into_iter().filter(|&it| graph.ty(it).dtype.is_float()) {
            self.raise(operand, demand);
        }
    }

    fn propagate_through(&mut self, graph: &Graph, id: NodeId, scan: &Scan) {
        let mut body = self.bodies.remove(&id).unwrap_or_default();
        let inputs = scan.body.inputs().map(|(_, input)| input).collect_vec();
        let outputs = scan.body.outputs().map(|(_, output)| output).collect_vec();
        for (result, &output) in izip!(graph.results(id), &outputs) {
            body.raise(output, self.demand(result));
            if result.result < scan.carries {
                body.raise(inputs[result.result], self.demand(result));
            }
        }
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            body.propagate(&scan.body);
            for (&carry, &next) in izip!(&inputs, &outputs).take(scan.carries) {
                has_changed |= body.raise(next, body.demand(carry));
            }
        }
        for (&operand, input) in izip!(&graph.operands(id)[1..], inputs) {
            self.raise(operand, body.demand(input));
        }
        self.bodies.insert(id, body);
    }

    fn demand(&self, value: Value) -> Option<Demand> {
        self.values.get(&value).copied()
    }

    /// Tells whether that is news.
    fn raise(&mut self, value: Value, demand: Option<Demand>) -> bool {
        let further = demand.filter(|_| demand > self.demand(value));
        further.map(|demand| self.values.insert(value, demand)).is_some()
    }
}

/// What a node asks of its float operands for its own sake.
fn demanded(graph: &Graph, id: NodeId, operands: &[Value]) -> Option<Demand> {
    use {BinaryOp::*, UnaryOp::*};
    match graph.op(id) {
        Op::Unary(Floor) | Op::Binary(Fmod) => Some(Demand::Contraction),
        Op::Cast(dtype) => (!dtype.is_float()).then_some(Demand::Contraction),
        Op::Compare(Comparison::Eq | Comparison::Ne) => {
            let is_special = |&it: &Value| literal(graph, it).is_some_and(|it| !it.is_finite());
            let tests_finiteness = operands[0] == operands[1] || operands.iter().any(is_special);
            (!tests_finiteness).then_some(Demand::Contraction)
        }
        Op::Compare(_) => {
            let has_threshold = operands.iter().any(|&it| is_threshold(graph, it));
            (has_threshold && !is_clamp(graph, operands)).then_some(Demand::Contraction)
        }
        Op::Unary(Sqrt | Log | Log1p) => Some(Demand::Elementwise),
        Op::Binary(Pow) => {
            let is_root = literal(graph, operands[1]).is_some_and(|power| power.fract() != 0.0);
            is_root.then_some(Demand::Elementwise)
        }
        Op::Unary(Neg | Abs | Exp | Sigmoid | Tanh | Erf | Sin | Cos | Not)
        | Op::Binary(Add | Sub | Mul | Div | Max | Min | And | Or | Xor | Shl | Shr)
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

/// Whether `value` is a bound or a position, as in a mask of lengths. A test of the sign is neither.
fn is_threshold(graph: &Graph, value: Value) -> bool {
    if let Some(number) = literal(graph, value) {
        return number.is_finite() && number.abs() > f32::MIN_POSITIVE.into();
    }
    let source = viewed(graph, value);
    matches!(graph.op(source.node), Op::Input { .. } | Op::Constant { .. })
        || has_position(graph, value, POSITION_DEPTH)
}

/// Whether `value` is a position, a length or an integer, or at most `depth` sums and products of one.
fn has_position(graph: &Graph, value: Value, depth: usize) -> bool {
    let source = viewed(graph, value);
    match graph.op(source.node) {
        Op::Iota(..) | Op::Dim(..) => true,
        _ if !graph.ty(source).dtype.is_float() => true,
        Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div) if depth > 0 => {
            graph.operands(source.node).into_iter().any(|it| has_position(graph, it, depth - 1))
        }
        _ => false,
    }
}

/// Whether a `max` or a `min` has these operands too. The comparison is then its gradient's mask.
fn is_clamp(graph: &Graph, operands: &[Value]) -> bool {
    // A literal may have as many users as the graph has layers.
    let Some(&varying) = operands.iter().find(|&&it| literal(graph, it).is_none()) else {
        return false;
    };
    graph.users(varying).any(|user| {
        matches!(graph.op(user), Op::Binary(BinaryOp::Max | BinaryOp::Min))
            && graph.operands(user).iter().all(|it| operands.contains(it))
    })
}

/// What is left for the operands of `op` of a demand on its result.
fn passed(op: &Op, demand: Demand) -> Option<Demand> {
    use UnaryOp::*;
    match op {
        Op::Unary(Exp | Log | Log1p | Sigmoid | Tanh | Erf | Sin | Cos) => None,
        Op::Contract(_) => (demand == Demand::Contraction).then_some(Demand::Reductions),
        Op::Reduce { .. } | Op::Scatter { .. } | Op::OverlapAdd(_) => {
            (demand > Demand::Elementwise).then_some(demand)
        }
        Op::Unary(Neg | Abs | Floor | Sqrt | Not)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Select
        | Op::Cast(_)
        | Op::Scan(_)
        | Op::Control(_)
        | Op::Check(_)
        | Op::Composite(_)
        | source_op!()
        | moving_op!() => Some(demand),
    }
}
