//! Proves that a logarithm is taken of 1 plus a fraction, as in a sum of two log-probabilities or a
//! softplus. It then takes a third of the instructions.

use gradfuse_ir::{BinaryOp, Comparison, DType, Graph, NodeId, Op, UnaryOp, Value};

use crate::graph::constants::literal;

/// The `e` of `log1p(e)` or `log(e + 1)`, if it is an f32 from 0 to 1 or NaN.
pub(super) fn fraction_under_log(graph: &Graph, log: NodeId) -> Option<Value> {
    let x = graph.operands(log)[0];
    let fraction = match (graph.op(log), parts(graph, x)) {
        (Op::Unary(UnaryOp::Log1p), _) => x,
        (Op::Unary(UnaryOp::Log), (Op::Binary(BinaryOp::Add), terms)) => {
            terms[1 - terms.iter().position(|&it| literal(graph, it) == Some(1.0))?]
        }
        _ => return None,
    };
    let (Op::Unary(UnaryOp::Exp), exponent) = parts(graph, fraction) else { return None };
    (graph.ty(x).dtype == DType::F32 && is_never_positive(graph, exponent[0])).then_some(fraction)
}

fn is_never_positive(graph: &Graph, value: Value) -> bool {
    let is_literal = |value| literal(graph, value).is_some_and(|it| it <= 0.0);
    let (op, operands) = parts(graph, value);
    match (op, &operands[..]) {
        (Op::Unary(UnaryOp::Neg), [x]) => *graph.op(x.node) == Op::Unary(UnaryOp::Abs),
        (Op::Select, &[_, a, b]) => {
            is_literal(a) && is_never_positive(graph, b)
                || is_literal(b) && is_never_positive(graph, a)
        }
        (Op::Binary(BinaryOp::Sub), &[low, high]) => {
            are_in_order(graph, low, unless_minus_infinity(graph, high))
        }
        _ => false,
    }
}

/// Whether `low` is never above `high`.
fn are_in_order(graph: &Graph, low: Value, high: Value) -> bool {
    let ((low_op, lows), (high_op, highs)) = (parts(graph, low), parts(graph, high));
    match (low_op, high_op, &highs[..]) {
        (Op::Binary(BinaryOp::Min), Op::Binary(BinaryOp::Max), _) => {
            lows.iter().any(|it| highs.contains(it))
        }
        (Op::Select, Op::Select, &[test, a, b]) if lows == [test, b, a] => {
            let (test, compared) = parts(graph, test);
            match test {
                Op::Compare(Comparison::Gt | Comparison::Ge) => compared == [a, b],
                Op::Compare(Comparison::Lt | Comparison::Le) => compared == [b, a],
                _ => false,
            }
        }
        _ => false,
    }
}

/// The `x` of `select(x == -inf, 0, x)`, which is never below it. Otherwise `value` itself.
fn unless_minus_infinity(graph: &Graph, value: Value) -> Value {
    if let (Op::Select, operands) = parts(graph, value)
        && let (Op::Compare(Comparison::Eq), compared) = parts(graph, operands[0])
        && compared[0] == operands[2]
        && literal(graph, compared[1]) == Some(f64::NEG_INFINITY)
        && literal(graph, operands[1]) == Some(0.0)
    {
        return operands[2];
    }
    value
}

fn parts(graph: &Graph, value: Value) -> (&Op, Vec<Value>) {
    (graph.op(value.node), graph.operands(value.node))
}
