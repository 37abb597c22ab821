//! Winograd's filter transform. It finds the 3x3 convolutions that F(2x2, 3x3) speeds up, and gives
//! them 4x4 filters `G g G'`. The matmul keeps its loops, and the encoding tells its schedule.

use gradfuse_ir::{BinaryOp, DType, Dim, Index, Scalar};

use super::before_matmuls;
use super::panels::Panels;
use crate::host::choose::micro_tile;
use crate::host::schedule::Winograd;
use crate::loop_ir::{
    Context, Encoding, Expr, ExprDag, ExprId, Item, LoopProgram, Matmul, MatmulForm, Sink, Stmt,
};
use crate::target::Host;

pub(in crate::host) const WINOGRAD: Encoding = Encoding("Winograd panels");

/// Transformed filters are larger. Those of a program may take this many bytes more.
const MOST_GROWTH: i64 = 64 << 20;

const TAPS: i64 = 3;
const PLACES: i64 = Winograd::PATCH * Winograd::PATCH;

/// With fewer channels going out, the transforms take as long as they save.
const LEAST_FILTERS: i64 = 24;

/// The most multiplications, as a share of the plain way's. Odd sides waste some.
const MOST_WORK: f64 = 0.7;

/// The channels going in that are transformed and multiplied in one go, if some number suits them.
pub(in crate::host) fn channel_block(channel: &Index) -> Option<i64> {
    [64, 96, 80, 48, 32].into_iter().find(|&block| channel.extent.modulo(block).is(0))
}

pub(crate) fn winograd_filters(program: &mut LoopProgram, host: &Host) {
    let mut spare_bytes = MOST_GROWTH;
    before_matmuls(program, |matmul, context| {
        let nr = Some(micro_tile(matmul, host).nr()).filter(|_| matmul.dtype.is_float());
        nr.and_then(|nr| transform_filters(matmul, nr, &mut spare_bytes, context))
    });
}

/// If that pays and the filters grow by no more than `spare_bytes`, gives the nest that transforms
/// the matmul's packed filters, and has the matmul read its result.
fn transform_filters(
    matmul: &mut Matmul,
    nr: i64,
    spare_bytes: &mut i64,
    context: &mut Context,
) -> Option<Item> {
    let [down, across, channel] = matmul.k.clone().try_into().ok()?;
    let block = channel_block(&channel).filter(|_| suits(matmul, context))?;
    let elements = context.buffer(matmul.rhs.buffer).elements().as_constant()?;
    let bytes = elements * matmul.dtype.size() as i64;
    let growth = bytes * PLACES / (TAPS * TAPS) - bytes;
    *spare_bytes = Some(*spare_bytes - growth).filter(|&left| left >= 0)?;

    let side = Dim::from(Winograd::PATCH);
    let lengths = [channel.extent.floor_div(block), side.clone(), side, block.into()];
    let k @ [blocks, a, b, within] = &lengths.map(|length| context.index(length));
    let panels = Panels::new(matmul, k, nr, (matmul.dtype, WINOGRAD), context);
    let mut exprs = ExprDag::default();
    let lines = [0, 1, 2].map(|i| {
        let taps = [0, 1, 2].map(|j| {
            let mut tap = matmul.rhs.clone();
            tap.substitute(&[
                (down.clone(), i.into()),
                (across.clone(), j.into()),
                (channel.clone(), Dim::from(blocks) * block + within),
                (panels.column.clone(), panels.position.clone()),
            ]);
            exprs.push(Expr::Load(tap), matmul.dtype)
        });
        transformed(&mut exprs, taps, b)
    });
    let value = transformed(&mut exprs, lines, a);

    let position = Dim::from(&channel);
    matmul.rhs = panels.at_column();
    matmul.rhs.substitute(&[
        (a.clone(), Dim::from(&down)),
        (b.clone(), Dim::from(&across)),
        (blocks.clone(), position.floor_div(block)),
        (within.clone(), position.modulo(block)),
    ]);
    let Panels { loops, element, provenance, .. } = panels;
    Some(Item::single(loops, Stmt { exprs, value, sink: Sink::Store(element), provenance }))
}

/// Whether the first two loops of K are taps that slide with the last two of M, by one element.
fn suits(matmul: &Matmul, context: &Context) -> bool {
    let ([.., y, x], [down, across, channel], Some(filter)) =
        (&matmul.m[..], &matmul.k[..], matmul.n.last())
    else {
        return false;
    };
    let offset = context.offset(&matmul.lhs);
    let slides = |pixel: &Index, tap: &Index| {
        let strides = [pixel, tap].map(|index| offset.stride_along(index));
        tap.extent.is(TAPS) && strides[0].is_some() && strides[0] == strides[1]
    };
    let patches: Dim = [y, x].iter().map(|it| it.extent.ceil_div(Winograd::RESULTS)).product();
    let plain = &y.extent * &x.extent * (TAPS * TAPS);
    matmul.form == MatmulForm::Gemm
        && matmul.rhs_is_constant
        && context.buffer(matmul.rhs.buffer).dtype == matmul.dtype
        && slides(y, down)
        && slides(x, across)
        && offset.stride_along(channel).is_some_and(|stride| stride.is(1))
        && channel.extent.as_constant().is_some_and(|channels| channels > 0)
        && filter.extent.as_constant().is_some_and(|filters| filters >= LEAST_FILTERS)
        && context.hint(&(patches * PLACES)) <= MOST_WORK * context.hint(&plain)
}

/// Element `at` of `[g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2]`.
fn transformed(exprs: &mut ExprDag, [g0, g1, g2]: [ExprId; 3], at: &Index) -> ExprId {
    let dtype = exprs.dtype(g0);
    let ends = exprs.push(Expr::Binary(BinaryOp::Add, g0, g2), dtype);
    let half = exprs.push(Expr::Constant(Scalar::Float(0.5)), dtype);
    let [sum, difference] = [BinaryOp::Add, BinaryOp::Sub].map(|op| {
        let whole = exprs.push(Expr::Binary(op, ends, g1), dtype);
        exprs.push(Expr::Binary(BinaryOp::Mul, whole, half), dtype)
    });
    (1..).zip([sum, difference, g2]).fold(g0, |earlier, (from, later)| {
        let is_later = exprs.push(Expr::Holds(Dim::from(at) - from), DType::Bool);
        exprs.push(Expr::Select(is_later, later, earlier), dtype)
    })
}
