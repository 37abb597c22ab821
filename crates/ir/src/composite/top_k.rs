//! The greatest elements along an axis, in order. Of equal ones the first comes first, and a NaN
//! counts as +inf.

use itertools::Itertools;

use super::{Call, Definition};
use crate::limits::MAX_ELEMENTS;
use crate::{DType, Dim, ReduceOp, Result, ScanOperands, Tracer, Window, infer};

pub(super) const DEFINITIONS: &[Definition] = &[Definition {
    name: "top_k",
    operands: &["x"],
    attributes: &["k", "axis", "smallest"],
    define: top_k,
}];

/// Up to this many are found one by one. That takes fewer passes than a sort of a long row.
const MOST_SELECTED: i64 = 128;

/// Gives the elements and their positions. Without `k`, it sorts.
fn top_k<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = call.operand("x")?;
    infer::numeric(&x.ty())?;
    let axis = call.axis("axis", -1, x.rank())?;
    let length = x.count(&[axis]);
    let k = call.get::<Dim>("k")?.unwrap_or(length.clone());
    let reason =
        format!("`k` is {k}, which must be from 0 to the length of axis {axis} of {}", x.ty());
    x.builder().require(&k, &k.least(&length).greatest(0), reason)?;

    let keys = x.stop_gradient().cast(x.dtype().arithmetic().promoted());
    let keys =
        if keys.dtype().is_float() { keys.unless(keys.ne(keys), f64::INFINITY) } else { keys };
    let keys = match (call.flag("smallest")?, keys.dtype().is_float()) {
        (false, _) => keys,
        (true, true) => -keys,
        (true, false) => keys ^ -1,
    };
    let others = (0..x.rank()).filter(|&other| other != axis).collect_vec();
    let rows = keys.transpose(&[&others[..], &[axis]].concat());
    let is_few = k.as_constant().is_some_and(|k| k <= MOST_SELECTED);
    let positions = if is_few { selected(rows, &k)? } else { sorted(rows)? };
    let mut order = (0..others.len()).collect_vec();
    order.insert(axis, others.len());
    let positions = positions.slice_axis(others.len(), Window::contiguous(0, k)).transpose(&order);
    Ok(vec![x.gather(positions, axis), positions])
}

/// Each step takes the best of the elements that come after the last one's in the order.
fn selected<'b>(rows: Tracer<'b>, k: &Dim) -> Result<Tracer<'b>> {
    let (builder, mut batch) = (rows.builder(), rows.shape());
    let length = batch.pop().expect("there is an axis");
    let [best, worst] = [ReduceOp::Min, ReduceOp::Max].map(|op| op.identity(rows.dtype()));
    let operands = ScanOperands {
        counts: builder.dim(k, DType::I64).broadcast(&batch),
        steps: k.clone(),
        reverse: false,
        carries: &[builder.scalar(best, rows.dtype()), builder.scalar(-1, DType::I64)]
            .map(|first| first.broadcast(&batch)),
        sequences: &[],
        captured: &[rows],
    };
    let results = builder.scan(operands, |body, step| {
        let ([last, last_at, keys], at) =
            ([step[0], step[1], step[2]], body.iota(&length, DType::I64));
        let is_left = keys.lt(last) | (keys.eq(last) & at.gt(last_at));
        let best =
            keys.where_true(is_left, body.scalar(worst, keys.dtype())).reduce(ReduceOp::Max, &[0]);
        let best_at = at.where_true(is_left & keys.eq(best), &length).reduce(ReduceOp::Min, &[0]);
        Ok([best, best_at, best_at].map(|it| it.squeeze(&[0])).into())
    })?;
    Ok(results[2])
}

/// Batcher's bitonic network, in the form whose comparators all point one way. It suits any length,
/// since a comparator with an end past the row does nothing.
fn sorted(rows: Tracer) -> Result<Tracer> {
    let (builder, mut batch) = (rows.builder(), rows.shape());
    let length = batch.pop().expect("there is an axis");
    let most = i64::from(MAX_ELEMENTS.ilog2());
    let runs = builder.scalar(1, DType::I64) << builder.iota(most, DType::I64);
    let merges = runs.lt(&length).cast(DType::I64).sum(&[0]).squeeze(&[0]);
    let [run, mask] = [2, 1].map(|first| builder.scalar(first, DType::I64).broadcast(&batch));
    let operands = ScanOperands {
        counts: (merges * (merges + 1) / 2).broadcast(&batch),
        steps: (most * (most + 1) / 2).into(),
        reverse: false,
        carries: &[builder.iota(&length, DType::I64).broadcast(&rows.shape()), rows, run, mask],
        sequences: &[],
        captured: &[],
    };
    let results = builder.scan(operands, |body, step| {
        let ([origins, keys, run, mask], at) =
            ([step[0], step[1], step[2], step[3]], body.iota(&length, DType::I64));
        let partner = at ^ mask;
        let [other_origins, other_keys] = [origins, keys].map(|it| it.gather(partner, 0));
        let is_behind = other_keys.gt(keys) | (other_keys.eq(keys) & other_origins.lt(origins));
        let swaps = partner.lt(&length) & is_behind.eq(at.lt(partner));
        // A merge first mirrors its run, and then halves the distance down to 1.
        let distance = (run >> 2).where_true(mask.eq(run - 1), mask >> 1);
        let next_run = run.where_true(distance.gt(0), run * 2);
        Ok(vec![
            other_origins.where_true(swaps, origins),
            other_keys.where_true(swaps, keys),
            next_run,
            distance.where_true(distance.gt(0), next_run - 1),
        ])
    })?;
    Ok(results[0])
}
