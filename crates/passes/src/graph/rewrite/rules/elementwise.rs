//! Identities of elementwise ops. Those that change a rounding leave an exact class alone.

use gradfuse_ir::BinaryOp::{Add, Div, Mul, Sub};
use gradfuse_ir::{BinaryOp, Builder, DType, Op, Scalar, Tensors, UnaryOp, interpret};
use itertools::{Itertools, chain};

use super::{Class, Expr, rules};

rules! {
    hoist_broadcast, // f(broadcast(x), y)  ->  broadcast(f(x, y))
    lone_element,    // a tensor of one known element  ->  a scalar
    fold_scalars,    // f(2, 3)  ->  its value
    add_zero,        // x + 0, x - 0  ->  x
    times_one,       // x * 1, x / 1  ->  x
    neg_of_neg,      // -(-x)  ->  x
    add_neg,         // a + -b  ->  a - b;  a - -b  ->  a + b
    reuse_product,   // a * b  ->  b * a, if that exists
    divide_by_root,  // x / sqrt(v)  ->  x * (1 / sqrt(v))
    exact_inverse,   // x / 4  ->  x * 0.25, for a power of two
    scaled_quotient, // x / 6 * 3  ->  x * 0.5
    erf_of_quotient, // erf(x / 5)  ->  erf(x * 0.2)
    cast_round_trip, // cast(cast(x, wider), own)  ->  x
}

fn hoist_broadcast(at: Class) -> Vec<Expr> {
    at.forms()
        .filter(|form| form.op.is_elementwise())
        .filter(|form| form.operands().any(|operand| operand.broadcast_from().is_some()))
        .map(|form| {
            Expr::Apply(form.op.clone(), form.operands().map(|x| x.unbroadcast().into()).collect())
        })
        .collect()
}

fn lone_element(at: Class) -> Vec<Expr> {
    let values = at.forms().filter_map(|form| match form.op {
        Op::Constant { tensor, .. } if tensor.len() == 1 => tensor.values().next(),
        _ => None,
    });
    values.map(|value| Expr::scalar(value, at.dtype())).collect()
}

fn fold_scalars(at: Class) -> Vec<Expr> {
    if !at.shape().is_empty() || at.constant().is_some() {
        return Vec::new();
    }
    let folded = at.forms().filter(|form| form.op.is_elementwise()).find_map(|form| {
        let operands = form.operands().map(|operand| Some((operand.constant()?, operand.dtype())));
        evaluate(form.op, &operands.collect::<Option<Vec<_>>>()?)
    });
    folded.into_iter().map(|value| Expr::scalar(value, at.dtype())).collect()
}

/// Asks the interpreter, so that folding has no arithmetic of its own.
fn evaluate(op: &Op, operands: &[(Scalar, DType)]) -> Option<Scalar> {
    let builder = Builder::new();
    let operands = operands.iter().map(|&(value, dtype)| builder.scalar(value, dtype));
    let result = builder.apply(op.clone(), &operands.collect_vec());
    builder.output("result", result.cast(result.dtype().arithmetic()));
    let outputs = interpret(&builder.finish().ok()?, &Tensors::new()).ok()?;
    outputs.get("result")?.values().next()
}

fn add_zero(at: Class) -> Vec<Expr> {
    without_neutral(at, [Add, Sub], 0.0)
}

fn times_one(at: Class) -> Vec<Expr> {
    without_neutral(at, [Mul, Div], 1.0)
}

fn without_neutral(at: Class, ops: [BinaryOp; 2], neutral: f64) -> Vec<Expr> {
    let pairs = ops.into_iter().flat_map(|op| at.commuted(op));
    pairs.filter(|(_, other)| other.is(neutral)).map(|(x, _)| x.into()).collect()
}

fn neg_of_neg(at: Class) -> Vec<Expr> {
    at.negated().flat_map(Class::negated).map(Expr::from).collect()
}

fn add_neg(at: Class) -> Vec<Expr> {
    let flipped = |op, opposite| {
        at.commuted(op)
            .flat_map(move |(a, neg)| neg.negated().map(move |b| Expr::binary(opposite, a, b)))
    };
    chain(flipped(Add, Sub), flipped(Sub, Add)).collect()
}

/// The gradient of a square has the same product in both orders.
fn reuse_product(at: Class) -> Vec<Expr> {
    let twins = at
        .binary(Mul)
        .filter(|(a, b)| a.id < b.id)
        .filter_map(|(a, b)| b.users().find(|user| user.binary(Mul).contains(&(b, a))));
    twins.map(Expr::from).collect()
}

/// A root has half the range of its dtype, so its reciprocal neither overflows nor underflows.
fn divide_by_root(at: Class) -> Vec<Expr> {
    let is_root = |k: Class| k.forms().any(|form| matches!(form.op, Op::Unary(UnaryOp::Sqrt)));
    let quotients = at.binary(Div).filter(|&(x, k)| is_root(k) && !x.is(1.0) && !at.is_exact());
    let inverse = |k| Expr::binary(Div, Expr::scalar(1.0, at.dtype()), k);
    quotients.map(|(x, k)| Expr::binary(Mul, x, inverse(k))).collect()
}

fn exact_inverse(at: Class) -> Vec<Expr> {
    let products = at.binary(Div).filter(|_| at.dtype().is_float()).filter_map(|(x, k)| {
        let k = k.constant()?.as_f64();
        let is_exact = k.abs().log2().abs() < 64.0 && k.to_bits() << 12 == 0;
        is_exact.then(|| Expr::binary(Mul, x, Expr::scalar(k.recip(), at.dtype())))
    });
    products.collect()
}

fn scaled_quotient(at: Class) -> Vec<Expr> {
    let scaled = at
        .commuted(Mul)
        .filter(|_| !at.is_exact())
        .filter_map(|(quotient, c)| Some((quotient, c.constant()?)));
    scaled.flat_map(|(quotient, c)| as_products(quotient, c.as_f64())).collect()
}

/// GELU is often written so, and erf hides the second rounding.
fn erf_of_quotient(at: Class) -> Vec<Expr> {
    let erfs = at.forms().filter(|form| matches!(form.op, Op::Unary(UnaryOp::Erf)));
    let products = erfs.flat_map(|form| as_products(form.operand(0), 1.0));
    products.map(|product| Expr::unary(Op::Unary(UnaryOp::Erf), product)).collect()
}

/// `scale` times a quotient by a literal, unless the quotient may overflow, or the joined factor
/// would be near the end of its range.
fn as_products(quotient: Class, scale: f64) -> impl Iterator<Item = Expr> {
    quotient.binary(Div).filter(move |_| quotient.dtype().is_float()).filter_map(move |(x, k)| {
        let factor = scale / k.constant().map(Scalar::as_f64).filter(|k| k.abs() >= 1.0)?;
        let is_moderate = factor.abs().log2().abs() < 64.0;
        is_moderate.then(|| Expr::binary(Mul, x, Expr::scalar(factor, quotient.dtype())))
    })
}

fn cast_round_trip(at: Class) -> Vec<Expr> {
    let between = cast_from(at).filter(|between| between.dtype().holds_all_of(at.dtype()));
    between.flat_map(cast_from).filter(|x| x.dtype() == at.dtype()).map(Expr::from).collect()
}

fn cast_from(at: Class<'_>) -> impl Iterator<Item = Class<'_>> {
    at.forms().filter(|form| matches!(form.op, Op::Cast(_))).map(|form| form.operand(0))
}
