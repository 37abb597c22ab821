//! Sums of exponentials that neither overflow nor turn -inf into NaN.

use super::{Call, Definition};
use crate::{ReduceOp, Result, Tracer};

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition { name: "softmax", operands: &["x"], attributes: &["axis"], define: softmax },
    Definition {
        name: "log_softmax",
        operands: &["x"],
        attributes: &["axis", "precise"],
        define: |call| {
            let x = call.floats("x")?;
            let axis = call.axis("axis", -1, x.rank())?;
            let LogSoftmax { shift, log_total } = LogSoftmax::over(x, &[axis]);
            let log_total =
                if call.flag("precise")? { precise_log_total(x - shift, axis) } else { log_total };
            Ok(vec![x - shift - log_total])
        },
    },
    Definition {
        name: "logaddexp",
        operands: &["a", "b"],
        attributes: &[],
        define: |call| Ok(vec![logaddexp(call.floats("a")?, call.floats("b")?)]),
    },
];

/// What turns scores into log-probabilities. The two parts are kept apart, since their sum would
/// round away the small one beside large scores.
pub(super) struct LogSoftmax<'b> {
    pub shift: Tracer<'b>,
    pub log_total: Tracer<'b>,
}

impl<'b> LogSoftmax<'b> {
    pub fn over(x: Tracer<'b>, axes: &[usize]) -> Self {
        let shift = shift(x, axes);
        let total = (x - shift).exp().sum(axes);
        // Where every score is -inf, the selects give a gradient of 0 in place of 0 / 0.
        let vanishes = total.eq(0.0);
        let log_total = total.unless(vanishes, 1.0).log().unless(vanishes, f64::NEG_INFINITY);
        Self { shift, log_total }
    }
}

/// The others are summed apart from the greatest score's 1, so that the loss of a confident prediction
/// keeps its digits. That takes a second sum.
fn precise_log_total(shifted: Tracer, axis: usize) -> Tracer {
    let (terms, is_less) = (shifted.exp(), shifted.lt(0.0));
    let excess = terms.where_true(is_less, 0.0).sum(&[axis])
        + (terms.unless(is_less, 0.0).sum(&[axis]) - 1.0);
    let vanishes = excess.le(-1.0);
    excess.unless(vanishes, 0.0).log1p().unless(vanishes, f64::NEG_INFINITY)
}

/// The greatest score if it is finite. Any shift cancels, so it needs no gradient.
fn shift<'b>(x: Tracer<'b>, axes: &[usize]) -> Tracer<'b> {
    let peak = x.reduce(ReduceOp::Max, axes).stop_gradient();
    peak.where_true(peak.abs().lt(f64::INFINITY), 0.0)
}

fn softmax<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = call.floats("x")?;
    let axes = [call.axis("axis", -1, x.rank())?];
    let weights = (x - shift(x, &axes)).exp();
    Ok(vec![weights * (1.0 / weights.sum(&axes))])
}

pub(super) fn logsumexp<'b>(x: Tracer<'b>, axes: &[usize]) -> Tracer<'b> {
    let LogSoftmax { shift, log_total } = LogSoftmax::over(x, axes);
    shift + log_total
}

/// `log(exp(a) + exp(b))` with one exponential.
pub(super) fn logaddexp<'b>(a: Tracer<'b>, b: Tracer<'b>) -> Tracer<'b> {
    let (low, high) = sorted(a, b);
    // Equal infinities have no gap. Their gradient is 0, and their sum keeps a NaN beside one.
    let is_settled = high.eq(f64::NEG_INFINITY) | low.eq(f64::INFINITY);
    let gap = (low - high).unless(is_settled, 0.0);
    (high + gap.exp().log1p()).unless(is_settled, (high + low).stop_gradient())
}

/// The lesser and the greater. A smooth function that is the same for both orders keeps every
/// derivative exact through these selects, even where `a` equals `b`.
pub(super) fn sorted<'b>(a: Tracer<'b>, b: Tracer<'b>) -> (Tracer<'b>, Tracer<'b>) {
    let a_leads = a.gt(b);
    (b.where_true(a_leads, a), a.where_true(a_leads, b))
}
