//! Arithmetic, functions, comparisons, logic and casts.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::aligned;
use gradfuse_import::ops::arithmetic::pow;
use gradfuse_import::ops::trigonometry::expm1;
use gradfuse_ir::{DType, Result, Tracer, invalid};

use super::{Entry, Results, composite, op, unary};
use crate::node::Node;
use crate::tensor::dtype;

pub(super) const OPS: &[Entry] = &[
    op("Abs", 6, |node| unary(node, Tracer::abs)),
    op("Ceil", 6, |node| node.composite("ceil", 1, &[])),
    op("Cos", 7, |node| unary(node, Tracer::cos)),
    op("Sin", 7, |node| unary(node, Tracer::sin)),
    op("Erf", 9, |node| unary(node, Tracer::erf)),
    op("Exp", 6, |node| unary(node, Tracer::exp)),
    op("Expm1", 29, |node| unary(node, expm1)),
    op("Floor", 6, |node| unary(node, Tracer::floor)),
    op("IsInf", 10, is_infinite),
    op("IsNaN", 9, |node| unary(node, |x| x.ne(x))),
    op("Log", 6, |node| unary(node, Tracer::log)),
    op("Log1p", 29, |node| unary(node, Tracer::log1p)),
    op("Neg", 6, |node| unary(node, |x| -x)),
    op("Not", 1, |node| unary(node, |x| !x)),
    op("Reciprocal", 6, |node| unary(node, |x| 1.0 / x)),
    op("Round", 11, |node| node.composite("round", 1, &[])),
    op("Sign", 9, |node| node.composite("sign", 1, &[])),
    op("Sqrt", 6, |node| unary(node, Tracer::sqrt)),
    op("Tanh", 6, |node| unary(node, Tracer::tanh)),
    op("Add", 7, |node| binary(node, |a, b| a + b)),
    op("Sub", 7, |node| binary(node, |a, b| a - b)),
    op("Mul", 7, |node| binary(node, |a, b| a * b)),
    op("Div", 7, |node| binary(node, |a, b| a / b)),
    op("Mod", 10, remainder),
    op("Pow", 7, |node| Ok(vec![pow(node)?])),
    op("Equal", 7, |node| binary(node, Tracer::eq)),
    op("Greater", 7, |node| binary(node, Tracer::gt)),
    op("GreaterOrEqual", 12, |node| binary(node, Tracer::ge)),
    op("Less", 7, |node| binary(node, Tracer::lt)),
    op("LessOrEqual", 12, |node| binary(node, Tracer::le)),
    op("And", 7, |node| binary(node, |a, b| a & b)),
    op("Or", 7, |node| binary(node, |a, b| a | b)),
    op("Xor", 7, |node| binary(node, Tracer::ne)),
    op("BitwiseAnd", 18, |node| binary(node, |a, b| a & b)),
    op("BitwiseOr", 18, |node| binary(node, |a, b| a | b)),
    op("BitwiseXor", 18, |node| binary(node, |a, b| a ^ b)),
    op("BitwiseNot", 18, |node| unary(node, |x| x ^ -1)),
    op("BitShift", 11, |node| match &*node.text("direction", "")?.to_uppercase() {
        "LEFT" => binary(node, |a, b| a << b),
        "RIGHT" => binary(node, |a, b| a >> b),
        other => Err(invalid!("`direction` must be LEFT or RIGHT, got {other:?}")),
    }),
    op("Max", 6, |node| Ok(vec![variadic(node, Tracer::max)?])),
    op("Min", 6, |node| Ok(vec![variadic(node, Tracer::min)?])),
    op("Sum", 6, |node| Ok(vec![variadic(node, |a, b| a + b)?])),
    op("Mean", 6, |node| Ok(vec![variadic(node, |a, b| a + b)? / node.all_inputs()?.len() as f64])),
    op("Where", 9, select),
    op("Clip", 6, |node| {
        let (least, greatest) = (node.float("min", f32::MIN)?, node.float("max", f32::MAX)?);
        unary(node, |x| x.max(least).min(greatest))
    }),
    op("Clip", 11, clip),
    op("Cast", 6, |node| cast(node, dtype(node.required_int("to")?)?)),
    op("CastLike", 15, |node| cast(node, node.input(1)?.dtype())),
];

type Combine<'b> = fn(Tracer<'b>, Tracer<'b>) -> Tracer<'b>;

fn binary<'b>(node: &Node<'_, 'b>, combine: Combine<'b>) -> Results<'b> {
    let [a, b] = aligned(node, [node.input(0)?, node.input(1)?])?;
    Ok(vec![combine(a, b)])
}

fn variadic<'b>(node: &Node<'_, 'b>, combine: Combine<'b>) -> Result<Tracer<'b>> {
    let inputs = node.all_inputs()?;
    inputs[1..]
        .iter()
        .try_fold(inputs[0], |a, &b| aligned(node, [a, b]).map(|[a, b]| combine(a, b)))
}

fn select<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let [condition, a, b] = aligned(node, [node.input(0)?, node.input(1)?, node.input(2)?])?;
    Ok(vec![a.where_true(condition, b)])
}

fn is_infinite<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let x = node.input(0)?;
    Ok(vec![match (node.flag("detect_negative", true)?, node.flag("detect_positive", true)?) {
        (true, true) => x.abs().eq(f64::INFINITY),
        (true, false) => x.eq(f64::NEG_INFINITY),
        (false, true) => x.eq(f64::INFINITY),
        (false, false) => node.builder().full(false, &x.ty().with_dtype(DType::Bool)),
    }])
}

fn remainder<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let [a, b] = aligned(node, [node.input(0)?, node.input(1)?])?;
    Ok(vec![if node.flag("fmod", false)? { a.fmod(b) } else { composite("mod", &[a, b])? }])
}

fn clip<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let bounded = |x, position, combine: Combine<'b>| match node.optional_input(position)? {
        Some(bound) => aligned(node, [x, bound]).map(|[x, bound]| combine(x, bound)),
        None => Ok(x),
    };
    Ok(vec![bounded(bounded(node.input(0)?, 1, Tracer::max)?, 2, Tracer::min)?])
}

fn cast<'b>(node: &Node<'_, 'b>, to: DType) -> Results<'b> {
    node.ignore("saturate");
    node.ignore("round_mode");
    Ok(vec![node.input(0)?.cast(to)])
}
