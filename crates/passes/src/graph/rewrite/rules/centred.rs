//! A value less its mean sums to 0. This is what lets the two sums of a norm's gradient run
//! together: as derived, the one for the mean waits for the one for the variance.
//!
//! The term that is dropped may be NaN, so the rule is only for derived gradients.

use gradfuse_ir::BinaryOp::{Add, Div, Mul, Sub};
use gradfuse_ir::{Dim, Op, Scalar};
use itertools::{Itertools, chain};

use super::{Class, Expr, rules};

rules! {
    drop_centred, // sum(a + (x - mean(x)) * k)  ->  sum(a), with k constant along the mean's axes
}

/// How many ops deep the search goes, both for an addend and within it. Classes may be cyclic.
const REACH: usize = 4;

fn drop_centred(at: Class) -> Vec<Expr> {
    let sums = at
        .sums()
        .filter(|(total, _)| total.is_gradient() && at.dtype().is_float())
        .filter_map(|(total, axes)| {
            let rest = without_centred(total, axes, REACH)?;
            Some(Expr::sum(Expr::broadcast(rest, total.shape()), axes))
        });
    sums.collect()
}

/// `total` less its addends that sum to 0 over `axes`, if it has any.
fn without_centred(total: Class, axes: &[usize], reach: usize) -> Option<Expr> {
    let reach = reach.checked_sub(1)?;
    let mut forms = [Add, Sub].into_iter().flat_map(|op| total.binary(op).map(move |ab| (op, ab)));
    forms.find_map(|(op, (a, b))| {
        let rests = (without_centred(a, axes, reach), without_centred(b, axes, reach));
        let has_less = rests.0.is_some() || rests.1.is_some();
        let (left, right) = (rests.0.unwrap_or(a.into()), rests.1.unwrap_or(b.into()));
        if is_centred(b, axes) {
            Some(left)
        } else if is_centred(a, axes) {
            Some(if op == Sub { Expr::negation(right) } else { right })
        } else {
            has_less.then(|| Expr::binary(op, left, right))
        }
    })
}

/// Whether `z` sums to 0 over some of `axes`, and so over all of them.
pub(super) fn is_centred(z: Class, axes: &[usize]) -> bool {
    is_centred_within(z, axes, REACH)
}

fn is_centred_within(z: Class, axes: &[usize], reach: usize) -> bool {
    let Some(reach) = reach.checked_sub(1).filter(|_| !axes.is_empty()) else { return false };
    let scaled = |(z, k): (Class, Class)| {
        let axes = axes.iter().copied().filter(|&axis| k.is_constant_along(axis));
        is_centred_within(z, &axes.collect_vec(), reach)
    };
    z.binary(Sub).any(|(x, mean)| is_mean(mean, x, axes))
        || chain(z.commuted(Mul), z.binary(Div)).any(scaled)
        || z.negated().any(|z| is_centred_within(z, axes, reach))
        || z.binary(Add)
            .any(|(a, b)| is_centred_within(a, axes, reach) && is_centred_within(b, axes, reach))
}

/// Whether `mean` is that of `x` over some of `axes`, be it as `shift - mean(shift - x)`.
fn is_mean(mean: Class, x: Class, axes: &[usize]) -> bool {
    let is_shifted = |(shift, rest): (Class, Class)| {
        averaged(rest, axes).any(|(shifted, own)| {
            own.iter().all(|&axis| shift.is_constant_along(axis))
                && shifted.binary(Sub).any(|(a, b)| a == shift && b == x)
        })
    };
    averaged(mean, axes).any(|(operand, _)| operand == x) || mean.binary(Sub).any(is_shifted)
}

/// The operand and the axes of each form that is a mean over some of `axes`.
fn averaged<'e>(mean: Class<'e>, axes: &[usize]) -> impl Iterator<Item = (Class<'e>, &'e [usize])> {
    mean.binary(Div).flat_map(move |(total, divisor)| {
        total.sums().filter(move |(operand, own)| {
            own.iter().all(|axis| axes.contains(axis)) && is_count(divisor, &operand.count(own))
        })
    })
}

/// `max(count, 1)` will do: it differs only when there is nothing to sum.
fn is_count(divisor: Class, count: &Dim) -> bool {
    divisor.unbroadcast().forms().any(|form| match form.op {
        Op::Scalar(value, dtype) => {
            count.as_constant().is_some_and(|n| Scalar::Int(n.max(1)).cast(*dtype) == *value)
        }
        Op::Dim(dim, _) => dim == count || *dim == count.greatest(1),
        _ => false,
    })
}
