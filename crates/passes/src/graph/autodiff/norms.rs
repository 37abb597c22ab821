//! Recognises the sum of powers under the root of a norm, such as `sum(x * x)`.
//!
//! Where it is 0, its slope is 0 and the root's is infinite, so the chain rule gives NaN. The norm
//! has the subgradient 0 there, which PyTorch takes too.

use gradfuse_ir::{BinaryOp, Op, Scalar, Tracer};

use crate::graph::axes::unshuffled;

/// How many ops deep the search goes.
const REACH: usize = 12;

/// Whether `x` is made of squares or powers, or is clamped at 0, as what is under a norm's root is.
pub(super) fn is_flat_at_zero(x: Tracer) -> bool {
    is_flat(x, REACH)
}

fn is_flat(x: Tracer, reach: usize) -> bool {
    let Some(reach) = reach.checked_sub(1) else { return false };
    let operands = x.operands();
    let flat = |position: usize| is_flat(operands[position], reach);
    let flat_or_zero = |position: usize| number(operands[position]) == Some(0.0) || flat(position);
    match x.op() {
        Op::Binary(BinaryOp::Mul) | Op::Contract(_) => {
            is_square(operands[0], operands[1]) || flat(0) || flat(1)
        }
        Op::Binary(BinaryOp::Pow) => number(operands[1]).is_none_or(|power| power > 1.0) || flat(0),
        // A distance through a matrix product, `|a|² + |b|² - 2 a·b`, is always clamped.
        Op::Binary(BinaryOp::Max) if operands.iter().any(|&it| number(it) == Some(0.0)) => true,
        Op::Binary(BinaryOp::Add | BinaryOp::Max) | Op::Pad(_) | Op::Concat { .. } => {
            (0..operands.len()).all(flat_or_zero)
        }
        Op::Select => flat_or_zero(1) && flat_or_zero(2),
        Op::Binary(BinaryOp::Div)
        | Op::Reduce { .. }
        | Op::Scatter { .. }
        | Op::Cast(_)
        | Op::Gather { .. } => flat(0),
        op => op.is_view() && flat(0),
    }
}

/// Whether `a * b` has one factor twice, as `x * x` and the weighted `(w * x) * x` do.
fn is_square(a: Tracer, b: Tracer) -> bool {
    let has_factor = |product: Tracer, x: Tracer| {
        let is_x = |factor: &Tracer| unshuffled(*factor).value() == unshuffled(x).value();
        is_x(&product)
            || product.op() == Op::Binary(BinaryOp::Mul) && product.operands().iter().any(is_x)
    };
    has_factor(a, b) || has_factor(b, a)
}

fn number(x: Tracer) -> Option<f64> {
    match unshuffled(x).op() {
        Op::Scalar(value, _) => Some(value.as_f64()),
        // ONNX gives the bound of a clamp as a weight.
        Op::Constant { tensor, .. } if tensor.len() == 1 => {
            tensor.values().next().map(Scalar::as_f64).filter(|&it| it == 0.0)
        }
        _ => None,
    }
}
