//! Arithmetic, functions, comparisons, logic and casts.

use std::f64::consts::{LN_2, LN_10};

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::aligned;
use gradfuse_import::ops::{composite, trigonometry};
use gradfuse_ir::{DType, Op, Result, Tracer, ensure, invalid};
use itertools::Itertools;

use super::{Line, One, op, unary, unsupported};
use crate::node::Node;

pub(super) const OPS: &[Line] = &[
    op("abs", |node| unary(node, Tracer::abs)),
    op("assign", |node| node.input(0)),
    op("cast", |node| {
        let to = node.dtype("out_dtype|dtype")?.ok_or_else(|| invalid!("it has no dtype"))?;
        unary(node, |x| x.cast(to))
    }),
    op("ceil", |node| composite("ceil", &[node.input(0)?])),
    op("cos", |node| unary(node, Tracer::cos)),
    op("erf", |node| unary(node, Tracer::erf)),
    op("exp", |node| unary(node, Tracer::exp)),
    op("floor", |node| unary(node, Tracer::floor)),
    op("isfinite = isfinite_v2", |node| unary(node, |x| floating(x).abs().lt(f64::INFINITY))),
    op("isinf = isinf_v2", |node| unary(node, |x| floating(x).abs().eq(f64::INFINITY))),
    op("isnan = isnan_v2", |node| unary(node, |x| x.ne(x))),
    op("log", |node| unary(node, Tracer::log)),
    op("log1p", |node| unary(node, Tracer::log1p)),
    op("log2", |node| logarithm(node.input(0)?, LN_2)),
    op("log10", |node| logarithm(node.input(0)?, LN_10)),
    op("logical_not", |node| unary(node, |x| !x.cast(DType::Bool))),
    op("reciprocal", |node| unary(node, |x| 1.0 / x)),
    op("round =", |node| match node.int("decimals", 0)? {
        0 => composite("round", &[node.input(0)?]),
        _ => Err(unsupported("rounding to `decimals`")),
    }),
    // Paddle 2 takes a half away from 0.
    op("= round", |node| {
        let x = node.input(0)?;
        let is_half = (x - x.floor()).eq(0.5);
        Ok((x + composite("sign", &[x])? * 0.5).where_true(is_half, composite("round", &[x])?))
    }),
    op("rsqrt", |node| composite("rsqrt", &[node.input(0)?])),
    op("sign", |node| composite("sign", &[node.input(0)?])),
    op("sin", |node| unary(node, Tracer::sin)),
    op("sqrt", |node| unary(node, Tracer::sqrt)),
    op("square", |node| unary(node, |x| x * x)),
    op("tanh", |node| unary(node, Tracer::tanh)),
    op("trunc", |node| match node.input(0)? {
        x if x.dtype().is_float() => Ok(composite("ceil", &[x])?.where_true(x.lt(0.0), x.floor())),
        x => Ok(x),
    }),
    op("acos", |node| unary(node, trigonometry::acos)),
    op("acosh", |node| unary(node, trigonometry::acosh)),
    op("asin", |node| unary(node, trigonometry::asin)),
    op("asinh", |node| unary(node, trigonometry::asinh)),
    op("atan", |node| unary(node, trigonometry::atan)),
    op("atanh", |node| unary(node, trigonometry::atanh)),
    op("cosh", |node| unary(node, trigonometry::cosh)),
    op("expm1", |node| unary(node, |x| trigonometry::expm1(floating(x)))),
    op("sinh", |node| unary(node, trigonometry::sinh)),
    op("tan", |node| unary(node, trigonometry::tan)),
    op("add = elementwise_add(X, Y)", |node| binary(node, |a, b| a + b)),
    op("subtract = elementwise_sub(X, Y)", |node| binary(node, |a, b| a - b)),
    op("multiply = elementwise_mul(X, Y)", |node| binary(node, |a, b| a * b)),
    op("divide = elementwise_div(X, Y)", |node| binary(node, |a, b| a / b)),
    op("floor_divide = elementwise_floordiv(X, Y)", |node| {
        let [a, b] = operands(node)?;
        Ok(if a.dtype().is_float() {
            (a / b).floor()
        } else {
            (a - composite("mod", &[a, b])?) / b
        })
    }),
    op("remainder = elementwise_mod(X, Y)", |node| composite("mod", &operands(node)?)),
    op("elementwise_pow(X, Y)", |node| binary(node, Tracer::pow)),
    op("maximum = elementwise_max(X, Y)", |node| binary(node, Tracer::max)),
    op("minimum = elementwise_min(X, Y)", |node| binary(node, Tracer::min)),
    op("equal(X, Y)", |node| binary(node, Tracer::eq)),
    op("not_equal(X, Y)", |node| binary(node, Tracer::ne)),
    op("greater_than(X, Y)", |node| binary(node, Tracer::gt)),
    op("greater_equal(X, Y)", |node| binary(node, Tracer::ge)),
    op("less_than(X, Y)", |node| binary(node, Tracer::lt)),
    op("less_equal(X, Y)", |node| binary(node, Tracer::le)),
    op("logical_and(X, Y)", |node| binary(node, |a, b| a.cast(DType::Bool) & b.cast(DType::Bool))),
    op("logical_or(X, Y)", |node| binary(node, |a, b| a.cast(DType::Bool) | b.cast(DType::Bool))),
    op("logical_xor(X, Y)", |node| binary(node, |a, b| a.cast(DType::Bool) ^ b.cast(DType::Bool))),
    op("bitwise_and(X, Y)", |node| binary(node, |a, b| a & b)),
    op("bitwise_or(X, Y)", |node| binary(node, |a, b| a | b)),
    op("bitwise_xor(X, Y)", |node| binary(node, |a, b| a ^ b)),
    op("bitwise_not", |node| unary(node, |x| if x.dtype() == DType::Bool { !x } else { x ^ -1 })),
    op("add_n = sum", |node| {
        let terms = node.tensors(0)?;
        let [first, rest @ ..] = &terms[..] else { return node.input(0) };
        rest.iter().try_fold(*first, |a, &b| aligned(node, [a, b]).map(|[a, b]| a + b))
    }),
    op("clip(X, Min|min, Max|max)", |node| {
        let x = node.input(0)?;
        composite("clip", &[x, node.scalar(1, x.dtype())?, node.scalar(2, x.dtype())?])
    }),
    op("masked_fill =", |node| {
        let [x, mask, value] = aligned(node, [node.input(0)?, node.input(1)?, node.input(2)?])?;
        Ok(x.unless(mask, value.cast(x.dtype())))
    }),
    op("pow(X, FactorTensor|factor|y)", |node| {
        let x = node.input(0)?;
        Ok(x.pow(node.scalar(1, x.dtype())?))
    }),
    op("scale(X, ScaleTensor|scale)", scale),
    op("where(Condition, X, Y)", |node| {
        let [condition, a, b] = aligned(node, [node.input(0)?, node.input(1)?, node.input(2)?])?;
        Ok(a.where_true(condition, b))
    }),
];

/// A power of the base must give a whole number, since a `floor` often follows. So the quotient is
/// taken in f64, and one that only its rounding keeps from being whole is made so.
fn logarithm(x: Tracer, log_of_base: f64) -> One {
    let y = x.cast(DType::F64).log() / log_of_base;
    let error = (composite("round", &[y])? - y).stop_gradient();
    let y = y + error.where_true(error.abs().le(y.abs() * (2.0 * f64::EPSILON)), 0.0);
    Ok(y.cast(floating(x).dtype()))
}

fn floating(x: Tracer) -> Tracer {
    if x.dtype().is_float() { x } else { x.cast(DType::F32) }
}

fn binary<'b>(node: &Node<'_, 'b>, combine: fn(Tracer<'b>, Tracer<'b>) -> Tracer<'b>) -> One<'b> {
    operands(node).map(|[a, b]| combine(a, b))
}

/// With an `axis`, the axes of the lower operand begin there, and need not be the last ones.
fn operands<'b>(node: &Node<'_, 'b>) -> Result<[Tracer<'b>; 2]> {
    let (given, axis) = ([node.input(0)?, node.input(1)?], node.int("axis", -1)?);
    let rank = given[0].rank().max(given[1].rank());
    ensure!((-1..=rank as i64).contains(&axis), "`axis` is {axis}, but the rank is {rank}");
    let placed = given.map(|x| match usize::try_from(axis) {
        Ok(axis) if axis + x.rank() < rank => x.unsqueeze(&(x.rank()..rank - axis).collect_vec()),
        _ => x,
    });
    aligned(node, placed)
}

/// Every saved model ends in a scale by 1, which must not hide its last layer.
fn scale<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let (x, bias) = (node.input(0)?, node.float("bias", 0.0)?);
    let factor = node.scalar(1, x.dtype())?;
    let is_one = matches!(factor.op(), Op::Scalar(it, _) if it.as_f64() == 1.0);
    let scaled = |x| if is_one { x } else { x * factor };
    let shifted = |x| if bias == 0.0 { x } else { x + node.builder().scalar(bias, factor.dtype()) };
    Ok(if node.flag("bias_after_scale", true)? { shifted(scaled(x)) } else { scaled(shifted(x)) })
}
