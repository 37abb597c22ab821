//! The gradient of each primitive.
//!
//! Masks use ordered comparisons, since an `==` would hold the forward pass to its written rounding.

use std::cell::OnceCell;
use std::f64::consts::FRAC_2_SQRT_PI;

use gradfuse_ir::{
    BinaryOp, DType, Dim, Graph, NodeId, Op, ReduceOp, Tracer, UnaryOp, Value, Window, source_op,
};
use itertools::Itertools;

use super::norms::is_flat_at_zero;

/// Whether a node hands any gradient to its operand at `position`.
pub(super) fn has_gradient(graph: &Graph, id: NodeId, operands: &[Value], position: usize) -> bool {
    use UnaryOp::*;
    let is_literal_zero = |id| matches!(graph.op(id), Op::Scalar(value, _) if !value.is_true());
    let is_stopped = match graph.op(id) {
        Op::Unary(Floor | Not) => true,
        Op::Unary(Neg | Abs | Sqrt | Exp | Log | Log1p | Sigmoid | Tanh | Erf | Sin | Cos) => false,
        Op::ScaleGradient => position == 1 || is_literal_zero(operands[1].node),
        Op::Binary(_)
        | Op::Compare(_)
        | Op::Select
        | Op::Cast(_)
        | Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Broadcast(_)
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Concat { .. }
        | Op::Reduce { .. }
        | Op::Gather { .. }
        | Op::Scatter { .. }
        | Op::Contract(_)
        | Op::Unfold(_)
        | Op::OverlapAdd(_)
        | Op::Scan(_)
        | Op::Control(_)
        | Op::Cotangent
        | Op::Check(_)
        | Op::Composite(_)
        | source_op!() => false,
    };
    let is_float = |value| graph.ty(value).dtype.is_float();
    !is_stopped && is_float(operands[position]) && graph.results(id).any(is_float)
}

/// One node of the forward pass.
pub(super) struct Application<'g, 'b> {
    op: &'g Op,
    operands: Vec<Tracer<'b>>,
    result: Tracer<'b>,
    /// Where each operand of a concat begins, found once for them all.
    starts: OnceCell<Vec<Dim>>,
}

impl<'g, 'b> Application<'g, 'b> {
    pub fn new(op: &'g Op, operands: Vec<Tracer<'b>>, result: Tracer<'b>) -> Self {
        Self { op, operands, result, starts: OnceCell::new() }
    }

    /// What the result's cotangent `g` adds to that of the operand at `position`, for which
    /// [`has_gradient`] holds. `None` is zero.
    pub fn cotangent(&self, position: usize, g: Tracer<'b>) -> Option<Tracer<'b>> {
        let (x, y) = (self.operands[position], self.result);
        let other = || self.operands[1 - position];
        Some(match self.op {
            Op::Unary(op) => match op {
                UnaryOp::Neg => -g,
                UnaryOp::Abs => g.where_true(x.gt(0.0), (-g).where_true(x.lt(0.0), 0.0)),
                UnaryOp::Sqrt if is_flat_at_zero(x) => g * 0.5 / y.unless(y.le(0.0), f64::INFINITY),
                UnaryOp::Sqrt => g * 0.5 / y,
                UnaryOp::Exp => g * y,
                UnaryOp::Log => g / x,
                UnaryOp::Log1p => g / (x + 1.0),
                UnaryOp::Sigmoid => g * (y * (1.0 - y)),
                UnaryOp::Tanh => g * (1.0 - y * y),
                UnaryOp::Erf => g * FRAC_2_SQRT_PI * (-(x * x)).exp(),
                UnaryOp::Sin => g * x.cos(),
                UnaryOp::Cos => -(g * x.sin()),
                UnaryOp::Floor | UnaryOp::Not => return None,
            },
            Op::Binary(op) => match (op, position) {
                (BinaryOp::Add, _) | (BinaryOp::Sub | BinaryOp::Fmod, 0) => sum_to(g, x),
                (BinaryOp::Sub, _) => -sum_to(g, x),
                // A square has one term, not two.
                (BinaryOp::Mul, 0) if x.value() == other().value() => g * 2.0 * x,
                (BinaryOp::Mul, _) if x.value() == other().value() => return None,
                (BinaryOp::Mul, _) => sum_to(g * other(), x),
                (BinaryOp::Div, 0) => sum_to(g / other(), x),
                (BinaryOp::Div, _) => -sum_to(g * y, x) / x,
                (BinaryOp::Max, _) => sum_to(share(g, x.gt(other()), x.ge(other())), x),
                (BinaryOp::Min, _) => sum_to(share(g, x.lt(other()), x.le(other())), x),
                (BinaryOp::Pow, 0) => sum_to(g * slope_of_power(x, other()), x),
                // The select keeps 0 times infinity out at a base of 0.
                (BinaryOp::Pow, _) => {
                    sum_to(g * y * other().unless(is_zero(other()), 1.0).log(), x)
                }
                (BinaryOp::Fmod, _) => -sum_to(g * ((other() - y) / x).stop_gradient(), x),
                (
                    BinaryOp::And | BinaryOp::Or | BinaryOp::Xor | BinaryOp::Shl | BinaryOp::Shr,
                    _,
                ) => return None,
            },
            Op::Select => {
                let condition = self.operands[0];
                let g = g.sum(&broadcast_axes(g, &[x, condition]));
                let taken = if position == 1 {
                    g.where_true(condition, 0.0)
                } else {
                    g.unless(condition, 0.0)
                };
                sum_to(taken, x)
            }
            Op::Cast(_) => g.cast(x.dtype()),
            Op::Reshape(_) => g.reshape(&x.shape()),
            Op::Transpose(order) => {
                g.transpose(&(0..order.len()).sorted_by_key(|&axis| order[axis]).collect_vec())
            }
            Op::Broadcast(_) => sum_to(g, x),
            Op::Slice(windows) => g.pad(transposed(windows, x), 0.0),
            Op::Pad(windows) if position == 0 => g.slice(transposed(windows, x)),
            Op::Pad(windows) => {
                let [no, yes] = [false, true].map(|truth| g.builder().scalar(truth, DType::Bool));
                let is_fill = no.broadcast(&other().shape()).pad(windows.clone(), yes);
                sum_to(g.where_true(is_fill, 0.0), x)
            }
            Op::Concat { axis } => {
                let start = &self.starts.get_or_init(|| starts(&self.operands, *axis))[position];
                g.slice_axis(*axis, Window::contiguous(start, x.count(&[*axis])))
            }
            Op::Reduce { op, axes } => match winners(*op, x, || y) {
                None => g.broadcast(&x.shape()),
                Some(wins) => (g / wins.cast(x.dtype()).sum(axes).max(1.0)).where_true(wins, 0.0),
            },
            Op::Gather { axis } => {
                let (indices, length) = (other(), x.count(&[*axis]));
                g.scatter_add(indices.max(0).min(&last_index(indices, &length)), *axis, length)
            }
            Op::Scatter { op, axis, length } => {
                let indices = other();
                let landed = indices.ge(0) & indices.le(&last_index(indices, length));
                let Some(is_best) = winners(*op, x, || y.gather(indices, *axis)) else {
                    return Some(g.gather(indices, *axis).where_true(landed, 0.0));
                };
                let wins = landed & is_best;
                let ties = wins.cast(x.dtype()).scatter_add(indices, *axis, length);
                (g / ties.max(1.0)).gather(indices, *axis).where_true(wins, 0.0)
            }
            Op::Contract(contraction) if position == 0 => {
                g.contract(other(), contraction.transposed(0))
            }
            Op::Contract(contraction) => other().contract(g, contraction.transposed(1)),
            Op::Unfold(slides) => g.overlap_add(slides.clone()),
            Op::OverlapAdd(slides) => g.unfold(slides.clone()),
            Op::ScaleGradient => g * other(),
            Op::Cotangent => g,
            Op::Compare(_) | Op::Check(_) | source_op!() => return None,
            Op::Scan(_) | Op::Control(_) => unreachable!("it is reversed from its recording"),
            Op::Composite(_) => unreachable!("the graph is decomposed first"),
        })
    }
}

/// Where `x` is the extreme that a reduction gave. `None` for a sum, in which all of it counts.
#[deny(clippy::wildcard_enum_match_arm)]
fn winners<'b>(
    op: ReduceOp,
    x: Tracer<'b>,
    result: impl FnOnce() -> Tracer<'b>,
) -> Option<Tracer<'b>> {
    match op {
        ReduceOp::Sum => None,
        ReduceOp::Max => Some(x.ge(result())),
        ReduceOp::Min => Some(x.le(result())),
        _ => unreachable!("reduce_{op} has no gradient rule"),
    }
}

/// Undoes the broadcasting of `x`.
fn sum_to<'b>(g: Tracer<'b>, x: Tracer<'b>) -> Tracer<'b> {
    g.sum(&broadcast_axes(g, &[x])).reshape(&x.shape())
}

/// The axes of `g` along which all of `operands` are constant.
fn broadcast_axes(g: Tracer, operands: &[Tracer]) -> Vec<usize> {
    (0..g.rank()).filter(|&axis| operands.iter().all(|x| x.count(&[axis]).is(1))).collect()
}

fn starts(parts: &[Tracer], axis: usize) -> Vec<Dim> {
    let advance = |end: &mut Dim, part: &Tracer| {
        let next = part.count(&[axis]) + &*end;
        Some(std::mem::replace(end, next))
    };
    parts.iter().scan(0.into(), advance).collect()
}

fn is_zero(x: Tracer) -> Tracer {
    x.abs().le(0.0)
}

/// The derivative of `x^power` by `x`. It is 0 for the power 0, and at the zero of a norm.
fn slope_of_power<'b>(x: Tracer<'b>, power: Tracer<'b>) -> Tracer<'b> {
    let slope_at = |base: Tracer<'b>| power * base.pow(power - 1.0);
    let least_normal =
        if x.dtype() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    // These bases have no finite inverse.
    let base = x.unless(x.abs().lt(least_normal), 1.0).where_true(is_zero(power), x);
    if !is_flat_at_zero(x) {
        return slope_at(base);
    }
    let is_kink = is_zero(x) & power.lt(1.0);
    slope_at(base.unless(is_kink, 1.0)).unless(is_kink, 0.0)
}

/// The winner takes all, and a tie takes half.
fn share<'b>(g: Tracer<'b>, wins: Tracer<'b>, wins_or_ties: Tracer<'b>) -> Tracer<'b> {
    g.where_true(wins, (g * 0.5).where_true(wins_or_ties, 0.0))
}

/// The windows that lead from the result of a slice or a pad back to its operand `x`.
fn transposed(windows: &[Window], x: Tracer) -> Vec<Window> {
    let axes = windows.iter().zip(x.shape());
    axes.map(|(window, length)| Window { length, ..window.clone() }).collect()
}

/// The greatest value of `indices` that lies within `length`.
fn last_index(indices: Tracer, length: &Dim) -> Dim {
    match indices.dtype() {
        DType::I64 => length - 1,
        narrow => (length - 1).least(narrow.integer_range().1),
    }
}
