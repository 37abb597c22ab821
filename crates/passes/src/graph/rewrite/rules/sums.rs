//! Moving work out of sums, so that they wait for less and can be shared.
//!
//! A sum without its factor, or in another order, may overflow: a padded row of lowest floats
//! times a weight of 0 sums to 0. So float sums are rearranged only where they add up cotangents.

use gradfuse_ir::BinaryOp::{Div, Mul};
use gradfuse_ir::{BinaryOp, Comparison, DType, Dim, Op, ReduceOp};
use itertools::{Itertools, chain};

use super::centred::is_centred;
use super::{Class, Expr, rules};

rules! {
    merge_reductions,   // sum_a(sum_b(x))  ->  sum_ab(x), and so for max and min
    sum_of_neg,         // sum(-x)  ->  -sum(x)
    sum_of_broadcast,   // sum_ab(broadcast_b(x))  ->  sum_a(x) * count_b
    pull_factor,        // sum_ab(x * k)  ->  sum_a(sum_b(x) * k), with k constant along b
    pull_nested_factor, // sum_ab(y * (x * k))  ->  sum_a(sum_b(y * x) * k)
    reuse_partial_sum,  // sum_ab(x)  ->  sum_a(sum_b(x)), if sum_b(x) exists
}

fn merge_reductions(at: Class) -> Vec<Expr> {
    let mut found = Vec::new();
    for outer in at.forms() {
        let Op::Reduce { op, axes } = outer.op else { continue };
        for inner in outer.operand(0).forms() {
            if let Op::Reduce { op: first, axes: others } = inner.op
                && first == op
                && (*op != ReduceOp::Sum || may_rearrange(inner.operand(0)))
            {
                let axes = itertools::merge(axes, others).copied().dedup().collect();
                found.push(Expr::unary(Op::Reduce { op: *op, axes }, inner.operand(0)));
            }
        }
    }
    found
}

fn sum_of_neg(at: Class) -> Vec<Expr> {
    at.sums()
        .flat_map(|(neg, axes)| neg.negated().map(|x| Expr::negation(Expr::sum(x, axes))))
        .collect()
}

fn sum_of_broadcast(at: Class) -> Vec<Expr> {
    let sums = at.sums().filter_map(|(broadcast, axes)| {
        let x = broadcast.broadcast_from()?;
        let (repeated, real): (Vec<_>, Vec<_>) =
            axes.iter().partition(|&&axis| x.is_constant_along(axis));
        let count = broadcast.count(&repeated);
        let total = Expr::binary(Mul, Expr::sum(x, &real), Expr::dim(&count, at.dtype()));
        Some(zero_if_empty(total, &count, at.dtype()))
    });
    sums.collect()
}

fn pull_factor(at: Class) -> Vec<Expr> {
    let pulled = at.sums().flat_map(|(product, axes)| {
        scalings(product, axes)
            .filter(|scaling| may_rearrange(scaling.x))
            .map(move |scaling| scaling.outside(scaling.x.into(), product, axes))
    });
    pulled.collect()
}

fn pull_nested_factor(at: Class) -> Vec<Expr> {
    let mut found = Vec::new();
    for (product, axes) in at.sums() {
        let every_axis = (0..product.shape().len()).collect_vec();
        // Both sides are scaled in `sum((x / peak) * (x / peak))`, so that it does not overflow.
        let unscaled = product.commuted(Mul).filter(|&(y, _)| scalings(y, axes).next().is_none());
        for (y, scaled) in unscaled {
            for scaling in scalings(scaled, axes) {
                // Other data than a norm's may be padding, which only the factor keeps out.
                let suits = |a: Class, b: Class| {
                    may_rearrange(a) && (may_rearrange(b) || is_centred(b, &every_axis))
                };
                if suits(y, scaling.x) || suits(scaling.x, y) {
                    found.push(scaling.outside(Expr::binary(Mul, y, scaling.x), product, axes));
                }
            }
        }
    }
    found
}

fn reuse_partial_sum(at: Class) -> Vec<Expr> {
    let mut found = Vec::new();
    for (x, axes) in at.sums().filter(|&(x, _)| may_rearrange(x)) {
        for partial in x.users().filter(|&user| user != at) {
            for (_, done) in partial.sums().filter(|&(operand, _)| operand == x) {
                if done.iter().all(|axis| axes.contains(axis)) {
                    found.push(Expr::sum(partial, &without(axes, done)));
                }
            }
        }
    }
    found
}

fn may_rearrange(terms: Class) -> bool {
    terms.is_gradient() || !terms.dtype().is_float()
}

/// `x * factor` or `x / factor`, where only `x` varies along `axes`.
struct Scaling<'e> {
    op: BinaryOp,
    x: Class<'e>,
    factor: Class<'e>,
    axes: Vec<usize>,
}

/// The forms of `product` whose factor is constant along some of the `summed` axes.
fn scalings<'e>(product: Class<'e>, summed: &[usize]) -> impl Iterator<Item = Scaling<'e>> {
    let quotients = product.binary(Div).filter(move |_| product.dtype().is_float());
    let forms = chain(product.commuted(Mul).map(|pair| (Mul, pair)), quotients.map(|q| (Div, q)));
    forms.filter(move |&(_, (x, _))| x != product).filter_map(|(op, (x, factor))| {
        let is_free = |&axis: &usize| factor.is_constant_along(axis) && !x.is_constant_along(axis);
        let axes = summed.iter().copied().filter(is_free).collect_vec();
        (!axes.is_empty()).then_some(Scaling { op, x, factor, axes })
    })
}

impl Scaling<'_> {
    /// The sum of `product` over `summed`, given the `rest` of it without the factor.
    fn outside(&self, rest: Expr, product: Class, summed: &[usize]) -> Expr {
        let scaled = Expr::binary(self.op, Expr::sum(rest, &self.axes), self.factor);
        let is_harmless = self.factor.constant().is_some_and(|k| k.as_f64().is_normal());
        let count = product.count(&self.axes);
        let total =
            if is_harmless { scaled } else { zero_if_empty(scaled, &count, product.dtype()) };
        Expr::sum(total, &without(summed, &self.axes))
    }
}

/// A sum of no elements is 0, even if the factor that was taken out of it is infinite or NaN.
fn zero_if_empty(total: Expr, count: &Dim, dtype: DType) -> Expr {
    if !dtype.is_float() || (count - 1).is_nonnegative() {
        return total;
    }
    let sides = vec![Expr::dim(count, DType::I64), Expr::scalar(0, DType::I64)];
    let has_elements = Expr::Apply(Op::Compare(Comparison::Gt), sides);
    Expr::Apply(Op::Select, vec![has_elements, total, Expr::scalar(0.0, dtype)])
}

fn without(axes: &[usize], removed: &[usize]) -> Vec<usize> {
    axes.iter().copied().filter(|axis| !removed.contains(axis)).collect()
}
