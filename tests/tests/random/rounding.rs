//! Tells a wrong result from one that rounding has moved.
//!
//! No fixed tolerance suits a random graph, which may cancel, divide by the remainder and then
//! compare. So an element that differs is computed again and again, each time with other errors of a
//! few last bits in every inexact op. It is wrong unless those move it about as far.

use std::cell::{Cell, RefCell};

use fastrand::Rng;
use gradfuse::{DType, Graph, ReduceOp, Result, Scalar, Tensors};
use gradfuse_ir::{BinaryOp, Op, UnaryOp, ensure, interpret_tampering, invalid};
use gradfuse_tests::tolerance;

use crate::steps::Steps;

const RETRIALS: u64 = 48;

/// An op's error, in steps of the last bit.
const NOISE: f64 = 4.0;

/// A few retrials do not reach the extremes.
const SAFETY: f64 = 4.0;

/// The sum of a few dozen equal terms is exact if they lack this many bits.
const MOST_DROPPED_BITS: u32 = 5;

struct Difference<'a> {
    name: &'a str,
    offset: usize,
    got: Scalar,
    wanted: Scalar,
}

/// `wanted` is what `graph` gives for `inputs`, and `alternatives` are what it may also give.
pub fn agree_but_for_rounding(
    got: &Tensors,
    wanted: &Tensors,
    graph: &Graph,
    inputs: &Tensors,
    steps: impl FnOnce() -> Result<Steps>,
    alternatives: impl Iterator<Item = Tensors>,
) -> Result<()> {
    let mut differences = Vec::new();
    for (name, wanted) in wanted {
        let (ty, got) = (wanted.ty(), &got[name]);
        ensure!(got.ty() == ty, "{name}: expected {ty}, got {}", got.ty());
        for (offset, (got, wanted)) in got.values().zip(wanted.values()).enumerate() {
            if !is_close(got, wanted, ty.dtype) {
                differences.push(Difference { name, offset, got, wanted });
            }
        }
    }
    if differences.is_empty() {
        return Ok(());
    }
    let (has_poles, steps) = (Cell::new(false), steps()?);
    let noisy = (0..RETRIALS).map(|seed| with_noise(graph, inputs, &steps, seed, &has_poles));
    let coarse = (1..=MOST_DROPPED_BITS).map(|bits| with_fewer_bits(graph, inputs, &steps, bits));
    let mut retrials = noisy.chain(coarse).chain(alternatives.map(Ok));
    while !differences.is_empty()
        && let Some(retrial) = retrials.next()
    {
        for (name, tensor) in &retrial? {
            let values: Vec<_> = tensor.values().collect();
            differences.retain(|it| {
                // Rounding may have moved a computed dim.
                let explains = |&again| it.is_explained_by(again, has_poles.get());
                it.name != name || !values.get(it.offset).is_some_and(explains)
            });
        }
    }
    differences.first().map_or(Ok(()), |Difference { name, offset, got, wanted }| {
        let count = differences.len();
        Err(invalid!("{name} at {offset}: expected {wanted}, got {got}; {count} elements differ"))
    })
}

/// The tolerance of the file tests, but as a share of the element itself.
fn is_close(got: Scalar, wanted: Scalar, dtype: DType) -> bool {
    let (a, b) = (got.as_f64(), wanted.as_f64());
    let least = if dtype == DType::F16 { 2f64.powi(-24) } else { least_normal(dtype) };
    let is_near = b.is_finite() && (a - b).abs() <= tolerance(dtype) * b.abs() + least;
    got == wanted || dtype.is_float() && (a == b || a.is_nan() && b.is_nan() || is_near)
}

impl Difference<'_> {
    fn is_explained_by(&self, retried: Scalar, has_poles: bool) -> bool {
        let [got, wanted, again] = [self.got, self.wanted, retried].map(Scalar::as_f64);
        let is_float = matches!(retried, Scalar::Float(_));
        if !is_float {
            retried != self.wanted
        } else if wanted.is_finite() && again.is_finite() {
            // A value that has lost all its digits may as well have become a divisor of 0.
            let moved = SAFETY * (again - wanted).abs();
            (got - wanted).abs() <= moved || has_poles && !got.is_finite() && moved > wanted.abs()
        } else {
            again != wanted && !(again.is_nan() && wanted.is_nan())
        }
    }
}

/// Notes in `has_poles` whether some op makes an infinity or NaN of a number near 0.
fn with_noise(
    graph: &Graph,
    inputs: &Tensors,
    steps: &Steps,
    seed: u64,
    has_poles: &Cell<bool>,
) -> Result<Tensors> {
    let random = RefCell::new(Rng::with_seed(seed));
    // Equal values must stay equal for `x == max(x)`, but need not after a fused multiply-add.
    let keeps_ties = seed.is_multiple_of(2);
    let keep_steps = steps.keeper();
    interpret_tampering(graph, inputs, &|op, dtype, operands, result| {
        keep_steps(op, dtype, result);
        has_poles.set(has_poles.get() || has_pole(op));
        if !dtype.is_float() || !is_inexact(op) {
            return;
        }
        let step = if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let walk = if is_sum(op) { terms(operands, result.len()).sqrt().max(1.0) } else { 0.0 };
        // How large a sum is likely to grow on its way, even if it then cancels.
        let partial =
            operands.iter().fold(walk, |size, it| if size > 0.0 { size * peak(it) } else { 0.0 });
        // No wider type takes an f64 sum, so each of its terms rounds it again.
        let roundings = if dtype == DType::F64 { walk.max(1.0) } else { 1.0 };
        for element in result {
            let x = element.as_f64();
            // A bin that nothing was added to is exact.
            let partial = if x == 0.0 && is_spread(op) { 0.0 } else { partial };
            let draw = if keeps_ties { x.to_bits() ^ seed } else { random.borrow_mut().u64(..) };
            let error = 2.0 * Rng::with_seed(draw).f64() - 1.0;
            let moved = if x.abs() < least_normal(dtype) && (partial == 0.0 || keeps_ties) {
                // What underflows may be flushed, and a zero may change its sign. A subnormal
                // that is added to 0 counts.
                let counts = x != 0.0 && *op == Op::Binary(BinaryOp::Add);
                if counts || error.abs() < 0.5 { x } else { 0f64.copysign(error) }
            } else if x.is_finite() {
                x + NOISE * step * error * (x.abs() * roundings + partial)
            } else {
                x
            };
            *element = Scalar::Float(moved).cast(dtype);
        }
    })
}

/// Random errors seldom make two values equal, as a sum in another order may. Coarser terms do.
fn with_fewer_bits(graph: &Graph, inputs: &Tensors, steps: &Steps, bits: u32) -> Result<Tensors> {
    let keep_steps = steps.keeper();
    interpret_tampering(graph, inputs, &|op, dtype, _, result| {
        keep_steps(op, dtype, result);
        let unused =
            if dtype == DType::F64 { 0 } else { f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS };
        if dtype.is_float() && matches!(op, Op::Contract(_) | Op::Binary(BinaryOp::Add)) {
            for element in result.iter_mut().filter(|it| it.as_f64().abs() >= least_normal(dtype)) {
                let coarse = element.as_f64().to_bits() & (u64::MAX << (unused + bits));
                *element = Scalar::Float(f64::from_bits(coarse)).cast(dtype);
            }
        }
    })
}

fn is_inexact(op: &Op) -> bool {
    match op {
        Op::Unary(op) => !matches!(op, UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Floor),
        Op::Binary(op) => !matches!(op, BinaryOp::Max | BinaryOp::Min | BinaryOp::Fmod),
        _ => is_sum(op),
    }
}

fn has_pole(op: &Op) -> bool {
    matches!(
        op,
        Op::Unary(UnaryOp::Log | UnaryOp::Sqrt)
            | Op::Binary(BinaryOp::Div | BinaryOp::Pow | BinaryOp::Fmod)
    )
}

fn is_sum(op: &Op) -> bool {
    matches!(op, Op::Reduce { op: ReduceOp::Sum, .. } | Op::Contract(_)) || is_spread(op)
}

fn is_spread(op: &Op) -> bool {
    matches!(op, Op::Scatter { op: ReduceOp::Sum, .. } | Op::OverlapAdd(_))
}

/// Roughly how many terms each of the `sums` has.
fn terms(operands: &[&[Scalar]], sums: usize) -> f64 {
    let elements: f64 = operands.iter().map(|it| it.len() as f64).product();
    (elements / sums as f64).powf(1.0 / operands.len() as f64)
}

/// The greatest finite magnitude of floats. Indices count as 1.
fn peak(elements: &[Scalar]) -> f64 {
    let magnitude = |it: &Scalar| if let Scalar::Float(x) = it { x.abs() } else { 1.0 };
    elements.iter().map(magnitude).filter(|it| it.is_finite()).fold(0.0, f64::max)
}

fn least_normal(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
}
