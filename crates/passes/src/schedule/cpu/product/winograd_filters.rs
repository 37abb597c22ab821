//! Finds the 3x3 convolutions that Winograd's method speeds up, and transforms their filters.

use gradfuse_ir::{BinaryOp, DType, Dim, Index, Scalar};
use itertools::Itertools;

use super::pack::Panels;
use super::winograd::{PATCH, RESULTS, chunk_of};
use crate::loops::{
    Context, Expr, ExprId, Form, Formula, Product, Sink, Stage, points_of, substituted,
};

const TAPS: i64 = 3;

/// With fewer channels going in or out, the transforms take as long as they save.
const LEAST_CHANNELS: i64 = 24;

/// The most multiplications, as a share of the plain way's. Odd sides waste some.
const MOST_WORK: f64 = 0.7;

/// If that pays and the filters grow by no more than `spare_bytes`, makes `product` one of
/// [`Form::Winograd`], and gives the stage that transforms its packed filters.
pub(super) fn transform_filters(
    product: &mut Product,
    width: i64,
    spare_bytes: &mut i64,
    context: &mut Context,
) -> Option<(Vec<Index>, Stage)> {
    let [down, across, channel] = product.terms.clone().try_into().ok()?;
    let chunk = chunk_of(&channel).filter(|_| suits(product, context))?;
    let bytes = context.buffer(product.right.buffer).elements().as_constant()?
        * product.dtype.size() as i64;
    let growth = bytes * (PATCH * PATCH) / (TAPS * TAPS) - bytes;
    *spare_bytes = Some(*spare_bytes - growth).filter(|&left| left >= 0)?;

    let lengths = [channel.extent.floor_div(chunk), PATCH.into(), PATCH.into(), chunk.into()];
    let terms @ [chunks, a, b, within] = &lengths.map(|length| context.index(length));
    let panels = Panels::new(product, product.dtype, width, terms, context);
    let mut formula = Formula::default();
    let lines = [0, 1, 2].map(|i| {
        let taps = [0, 1, 2].map(|j| {
            let values = [
                (down.clone(), i.into()),
                (across.clone(), j.into()),
                (channel.clone(), Dim::from(chunks) * chunk + within),
                (panels.column.clone(), panels.position.clone()),
            ];
            let mut tap = product.right.clone();
            tap.map_dims(&|dim| substituted(dim, &values));
            formula.push(Expr::Load(tap), product.dtype)
        });
        transformed(&mut formula, taps, b)
    });
    let value = transformed(&mut formula, lines, a);

    let position = Dim::from(&channel);
    (product.right, product.form) = (panels.at_column(), Form::Winograd);
    product.terms = vec![a.clone(), b.clone(), channel];
    product.substitute(&[
        (down, a.into()),
        (across, b.into()),
        (chunks.clone(), position.floor_div(chunk)),
        (within.clone(), position.modulo(chunk)),
    ]);
    Some((panels.loops, Stage { formula, value, sink: Sink::Store(panels.element) }))
}

/// Whether the first two terms are taps that slide with the last two rows, one element at a time.
fn suits(product: &Product, context: &Context) -> bool {
    let ([.., y, x], [down, across, channel], Some(column)) =
        (&product.rows[..], &product.terms[..], product.columns.last())
    else {
        return false;
    };
    let offset = context.offset(&product.left);
    let slides = |row: &Index, tap: &Index| {
        let strides = [row, tap].map(|index| offset.stride_along(index));
        tap.extent.is(TAPS) && strides[0].is_some() && strides[0] == strides[1]
    };
    let is_wide = |index: &Index| index.extent.as_constant().is_some_and(|it| it >= LEAST_CHANNELS);
    let patches: Dim = [y, x].iter().map(|it| it.extent.ceil_div(RESULTS)).product();
    let plain = points_of(&[y, x, down, across].into_iter().cloned().collect_vec());
    product.form == Form::Dense
        && product.right_is_constant
        && context.buffer(product.right.buffer).dtype == product.dtype
        && slides(y, down)
        && slides(x, across)
        && offset.stride_along(channel).is_some_and(|stride| stride.is(1))
        && is_wide(channel)
        && is_wide(column)
        && context.hint(&(patches * (PATCH * PATCH))) <= MOST_WORK * context.hint(&plain)
}

/// Element `at` of `[g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2]`.
fn transformed(formula: &mut Formula, [g0, g1, g2]: [ExprId; 3], at: &Index) -> ExprId {
    let dtype = formula.dtype(g0);
    let ends = formula.push(Expr::Binary(BinaryOp::Add, g0, g2), dtype);
    let half = formula.push(Expr::Constant(Scalar::Float(0.5)), dtype);
    let [sum, difference] = [BinaryOp::Add, BinaryOp::Sub].map(|op| {
        let whole = formula.push(Expr::Binary(op, ends, g1), dtype);
        formula.push(Expr::Binary(BinaryOp::Mul, whole, half), dtype)
    });
    (1..).zip([sum, difference, g2]).fold(g0, |earlier, (from, later)| {
        let is_later = formula.push(Expr::Holds(Dim::from(at) - from), DType::Bool);
        formula.push(Expr::Select(is_later, later, earlier), dtype)
    })
}
