//! Products, powers and ranges.

use gradfuse_ir::limits::MAX_RANK;
use gradfuse_ir::{DType, Dim, Result, Scalar, SizeHints, Tracer, Window, ensure};
use itertools::Itertools;

use super::composite;
use crate::SourceNode;
use crate::broadcast::{aligned, aligned_before};

/// Every float dtype's arithmetic holds the integers up to this one, and so their parity.
const EXACT_EXPONENTS: f64 = (1 << 24) as f64;

pub fn matmul<'b>(node: &dyn SourceNode<'b>, a: Tracer<'b>, b: Tracer<'b>) -> Result<Tracer<'b>> {
    composite("matmul", &aligned_before(node, [a, b], 2)?)
}

/// Swaps the last two axes, if there are two.
pub fn transposed(x: Tracer) -> Tracer {
    let mut order = (0..x.rank()).collect_vec();
    order[x.rank().saturating_sub(2)..].reverse();
    x.transpose(&order)
}

pub fn scaled(x: Tracer, factor: f64) -> Tracer {
    match factor {
        1.0 => x,
        _ if x.dtype().is_float() => x * factor,
        _ => (x.cast(DType::F64) * factor).cast(x.dtype()),
    }
}

/// `scanned` is a product of `x`. That of a shape is written out, since a scan would not fold into a dim.
pub fn written_product<'b>(x: Tracer<'b>, scanned: Tracer<'b>) -> Tracer<'b> {
    let count = x.ty().elements().as_constant().filter(|&count| count <= MAX_RANK as i64);
    let is_shape = x.dtype().is_integer() && x.rank() == 1 && scanned.ty().elements().is(1);
    let factors = (0..count.filter(|_| is_shape).unwrap_or(0)).map(|at| Window::contiguous(at, 1));
    let written = factors.map(|window| x.slice_axis(0, window)).reduce(|a, b| a * b);
    written.map_or(scanned, |product| product.reshape(&scanned.shape()))
}

/// The exponent stays an operand even if it is known, since a weight may have a gradient.
pub fn pow<'b>(node: &dyn SourceNode<'b>) -> Result<Tracer<'b>> {
    let [x, exponent] = aligned(node, [node.input(0)?, node.input(1)?])?;
    let known = node.known(1)?.and_then(|it| it.elements.iter().exactly_one().ok()?.fixed());
    let whole =
        known.map(Scalar::as_f64).filter(|it| it.fract() == 0.0 && it.abs() <= EXACT_EXPONENTS);
    let is_exact_in_own = match (x.dtype().is_float(), exponent.dtype().is_float()) {
        (true, true) => exponent.dtype() != DType::F64 || whole.is_some(),
        (true, false) => exponent.dtype().size() <= 2 || whole.is_some(),
        (false, true) => whole.is_some_and(|it| it >= 0.0),
        (false, false) => true,
    };
    let common = if is_exact_in_own { x.dtype().arithmetic() } else { DType::F64 };
    // The rewrites turn small powers into products where the exponent is a scalar.
    let (x, exponent) = match exponent.ty().elements().is(1) {
        true => (x.with_rank(exponent.rank()), exponent.reshape(&[])),
        false => (x, exponent),
    };
    Ok(x.cast(common).pow(exponent.cast(common)).cast(x.dtype()))
}

/// The node's inputs are the start, the limit and the step.
pub fn range<'b>(node: &dyn SourceNode<'b>, dtype: DType) -> Result<Tracer<'b>> {
    let scalar = |position| -> Result<Tracer<'b>> {
        let given = node.input(position)?;
        let fits = given.dtype() == dtype && given.ty().elements().is(1);
        ensure!(fits, "each input must be one {dtype}, got {}", given.ty());
        // A number that decides the length is a literal, and has no gradient.
        let fixed = node.known(position)?.and_then(|it| it.elements[0].fixed());
        let given = fixed.map_or(given, |value| node.builder().scalar(value, dtype));
        Ok(given.reshape(&[]).cast(dtype.arithmetic()))
    };
    let (start, limit, delta) = (scalar(0)?, scalar(1)?, scalar(2)?);
    let is_zero =
        node.known(2)?.and_then(|it| it.elements[0].fixed()).is_some_and(|step| !step.is_true());
    ensure!(!is_zero, "the step is 0");
    let step = (!dtype.is_float()).then(|| node.folded_dim(delta, "the step")).transpose()?;
    let count: Dim = if let Some(step) = step.filter(|step| !node.is_signed(step)) {
        let starts_at_zero = node.always_holds(start.eq(0))?;
        let [start, limit] = [start, limit].map(|it| it.cast(DType::I64));
        let distance =
            node.folded_dim(if starts_at_zero { limit } else { limit - start }, "the length")?;
        let rises = node.asker().is_nonnegative(&step, SizeHints::generic(&step) >= Some(0))?;
        let (distance, stride) = if rises { (distance, step) } else { (-distance, -step) };
        node.builder().require(&stride.least(1), &1.into(), "the step of a range must not be 0")?;
        distance.ceil_div(stride)
    } else {
        let is_moving = delta.ne(0);
        if !node.always_holds(is_moving)? {
            let message = format!("{}: the step is {{value}}", node.place());
            node.builder().check(is_moving, delta.cast(DType::I64), &message, 0);
        }
        let distance = if dtype.is_float() {
            limit - start
        } else {
            limit.cast(DType::I64) - start.cast(DType::I64)
        };
        let steps = distance.cast(DType::F64) / delta.cast(DType::F64);
        node.folded_dim((-(-steps).floor()).cast(DType::I64), "the length")?
    };
    let count = node.plain_length(&node.lengths().greatest(&count, &0.into()))?;
    Ok((node.builder().iota(count, dtype.arithmetic()) * delta + start).cast(dtype))
}
