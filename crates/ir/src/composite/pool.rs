//! Pools: reductions over windows.

use itertools::Itertools;

use super::sliding::{AutoPad, LEADING, Sliding, Track};
use super::{Call, Definition};
use crate::{Builder, DType, Dim, ReduceOp, Result, Tracer, Type, ensure, invalid};

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "max_pool",
        operands: &["x"],
        attributes: &[
            "kernel_shape",
            "strides",
            "dilations",
            "pads",
            "auto_pad",
            "ceil_mode",
            "indices",
            "storage_order",
        ],
        define: max_pool,
    },
    Definition {
        name: "average_pool",
        operands: &["x"],
        attributes: &[
            "kernel_shape",
            "strides",
            "dilations",
            "pads",
            "auto_pad",
            "ceil_mode",
            "count_include_pad",
        ],
        define: average_pool,
    },
];

/// The windows with the padding that was asked for, and with what `ceil_mode` adds to it.
fn geometry(call: &Call, x: Tracer) -> Result<(Sliding, Sliding)> {
    let sizes = call.list::<Dim>("kernel_shape", Sliding::rank_of(x)?)?;
    let asked =
        Sliding::over(call, x, &sizes.ok_or_else(|| invalid!("`kernel_shape` is missing"))?)?;
    let is_same = matches!(call.word("auto_pad")?, AutoPad::SameUpper | AutoPad::SameLower);
    let rounds_up = call.flag("ceil_mode")? && !is_same;
    let sliding = if rounds_up { asked.map(Track::rounded_up) } else { asked.clone() };
    sliding.require_room(x).map(|()| (asked, sliding))
}

fn max_pool<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = call.operand("x")?;
    let (_, sliding) = geometry(call, x)?;
    let (windows, taps) = (sliding.windows(x, f64::NEG_INFINITY), sliding.taps());
    x.builder().status()?;
    let wins = windows.eq(windows.reduce(ReduceOp::Max, &taps)) | windows.ne(windows);

    // Ties share the gradient of a maximum. This factor hands all the shares to the first.
    let order = numbered(x.builder(), &windows.shape()[taps[0]..], DType::I32);
    let is_first = order.eq(first(order, wins, &taps));
    let factor = wins.cast(x.dtype()).sum(&taps).where_true(is_first, 0.0);
    let y = windows.scale_gradient(factor).reduce(ReduceOp::Max, &taps).squeeze(&taps);
    let indices = call.flag("indices")?.then(|| indices(call, x, &sliding, wins));
    Ok([y].into_iter().chain(indices.transpose()?).collect())
}

/// Where each window's first maximum lies in the flattened `x`.
fn indices<'b>(
    call: &Call,
    x: Tracer<'b>,
    sliding: &Sliding,
    wins: Tracer<'b>,
) -> Result<Tracer<'b>> {
    let (builder, shape, taps) = (x.builder(), x.shape(), sliding.taps());
    let (planes, plane) = shape.split_at(LEADING);
    let in_windows = |places: Tracer<'b>| sliding.windows(places.with_rank(x.rank()), i64::MAX);
    let by_rows = in_windows(numbered(builder, plane, DType::I64));
    let mut place = first(by_rows, wins, &taps);

    let storage_order = call.get::<i64>("storage_order")?.unwrap_or(0);
    ensure!(matches!(storage_order, 0 | 1), "`storage_order` must be 0 or 1, got {storage_order}");
    if storage_order == 1 {
        let reversed = numbered(builder, &plane.iter().rev().cloned().collect_vec(), DType::I64);
        let by_columns = in_windows(reversed.transpose(&(0..plane.len()).rev().collect_vec()));
        place = first(by_columns, by_rows.eq(place), &taps);
    }
    let starts = numbered(builder, planes, DType::I64) * &plane.iter().product::<Dim>();
    let starts = starts.unsqueeze(&(LEADING..x.rank()).collect_vec());
    let place = place.squeeze(&taps);
    // Dilated taps can all miss the data.
    Ok((starts + place).unless(place.eq(i64::MAX), -1))
}

/// The row-major position of each element.
fn numbered<'b>(builder: &'b Builder, shape: &[Dim], dtype: DType) -> Tracer<'b> {
    builder.iota(shape.iter().product::<Dim>(), dtype).reshape(shape)
}

/// The least of each window's `numbers` where `holds` does.
fn first<'b>(numbers: Tracer<'b>, holds: Tracer<'b>, taps: &[usize]) -> Tracer<'b> {
    numbers.where_true(holds, f64::INFINITY).reduce(ReduceOp::Min, taps)
}

fn average_pool<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = call.floats("x")?;
    let (asked, sliding) = geometry(call, x)?;
    let taps = sliding.taps();
    let total = |sliding: &Sliding, x| sliding.windows(x, 0.0).sum(&taps).squeeze(&taps);

    // The taps that count are those on the data, and perhaps on the padding that was asked for.
    let mut counted = sliding.clone();
    if call.flag("count_include_pad")? {
        for (track, asked) in counted.tracks.iter_mut().zip(&asked.tracks) {
            let padded = track.padded();
            track.length = asked.padded().least(&padded);
            (track.before, track.after) = (0.into(), padded - &track.length);
        }
    }
    let count = if counted.tracks.iter().all(|track| track.padded() == track.length) {
        x.builder().dim(counted.tracks.iter().map(|track| &track.size).product::<Dim>(), x.dtype())
    } else {
        let plane = Type::new(x.dtype(), counted.tracks.iter().map(|track| &track.length));
        total(&counted, x.builder().full(1.0, &plane).with_rank(x.rank()))
    };
    Ok(vec![total(&sliding, x) / count])
}
