//! Identities of `select`. A value that was not taken never reaches arithmetic.

use gradfuse_ir::BinaryOp::Add;
use gradfuse_ir::Op;
use itertools::{Itertools, iproduct};

use super::{Class, Expr, rules};

rules! {
    select_constant,     // select(true, a, b)  ->  a;  select(false, a, b)  ->  b
    select_same,         // select(c, a, a)  ->  a
    select_of_select,    // select(c, select(c, a, _), b)  ->  select(c, a, b), on either side
    select_of_neg,       // select(c, -a, 0)  ->  -select(c, a, 0), on either side
    join_selects,        // select(c, a, 0) + select(c, 0, b)  ->  select(c, a, b)
    join_nested_selects, // (x + select(c, a, 0)) + select(c, 0, b)  ->  x + select(c, a, b)
}

fn select_constant(at: Class) -> Vec<Expr> {
    let taken = selects(at).filter_map(|[condition, a, b]| {
        condition.constant().map(|truth| if truth.is_true() { a } else { b })
    });
    taken.map(Expr::from).collect()
}

fn select_same(at: Class) -> Vec<Expr> {
    selects(at).filter(|[_, a, b]| a == b).map(|[_, a, _]| a.into()).collect()
}

fn select_of_select(at: Class) -> Vec<Expr> {
    let mut found = Vec::new();
    for (outer, side) in iproduct!(selects(at), [1, 2]) {
        let repeats = selects(outer[side]).filter(|inner| inner[0] == outer[0]);
        found.extend(repeats.map(|inner| with_side(outer, side, inner[side])));
    }
    found
}

fn select_of_neg(at: Class) -> Vec<Expr> {
    let masked = iproduct!(selects(at), [1, 2]).filter(|(select, side)| select[3 - side].is(0.0));
    let negations = masked.flat_map(|(select, side)| {
        select[side].negated().map(move |x| Expr::negation(with_side(select, side, x)))
    });
    negations.collect()
}

/// The gradients of two selects that sort a pair of values meet in this sum.
fn join_selects(at: Class) -> Vec<Expr> {
    at.binary(Add).filter_map(|(a, b)| joined(a, b)).collect()
}

fn join_nested_selects(at: Class) -> Vec<Expr> {
    let triples = at.commuted(Add).flat_map(|(sum, b)| sum.commuted(Add).map(move |xa| (xa, b)));
    triples.filter_map(|((x, a), b)| Some(Expr::binary(Add, x, joined(a, b)?))).collect()
}

/// `a + b` as one select, if each is 0 wherever the other is not.
fn joined(a: Class, b: Class) -> Option<Expr> {
    let pairs = iproduct!(selects(a), selects(b).collect_vec());
    let mut orders = pairs.flat_map(|(a, b)| [(a, b), (b, a)]);
    let (a, b) = orders.find(|(a, b)| a[0] == b[0] && a[2].is(0.0) && b[1].is(0.0))?;
    Some(with_side(a, 2, b[2]))
}

/// The condition and the two sides of each form that is a select.
fn selects(at: Class<'_>) -> impl Iterator<Item = [Class<'_>; 3]> {
    let forms = at.forms().filter(|form| matches!(form.op, Op::Select));
    forms.map(|form| [0, 1, 2].map(|position| form.operand(position)))
}

fn with_side<'e>(mut select: [Class<'e>; 3], side: usize, value: Class<'e>) -> Expr {
    select[side] = value;
    Expr::Apply(Op::Select, select.map(Expr::from).to_vec())
}
