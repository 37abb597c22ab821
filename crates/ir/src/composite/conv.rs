//! Convolution and its transpose, as contractions over windows.

use itertools::{Itertools, chain, izip};

use super::sliding::{AutoPad, LEADING, Sliding, Track, integers, with_last_windows};
use super::{Call, Definition};
use crate::{Contraction, Dim, Result, Tracer, Window, ensure, infer};

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "conv",
        operands: &["x", "w", "bias?"],
        attributes: &["strides", "dilations", "pads", "auto_pad", "group"],
        define: conv,
    },
    Definition {
        name: "conv_transpose",
        operands: &["x", "w", "bias?"],
        attributes: &[
            "strides",
            "dilations",
            "pads",
            "auto_pad",
            "group",
            "output_padding",
            "output_shape",
        ],
        define: conv_transpose,
    },
];

/// The letters of the spatial axes, and of their taps. `n` is the sample, `g` the group, and `c`
/// and `m` are the channels within it that come in and go out.
const POSITIONS: &str = "xyz";
const TAPS: &str = "ijk";

fn conv<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let (x, w, groups) = operands(call)?;
    let reason =
        format!("{} must have `group` ({groups}) times the channels of {}", x.ty(), w.ty());
    x.builder().require(&x.shape()[1], &(&w.shape()[1] * groups), reason)?;
    let sliding = Sliding::over(call, x, &w.shape()[LEADING..])?;
    sliding.require_room(x)?;

    let windows = sliding.pad(grouped(x, 1, groups, &w.shape()[1]), 0.0);
    let windows = windows.unfold(sliding.slides(LEADING + 1));
    let filters = grouped(w, 0, groups, &members(w, groups)?);
    let y = windows.contract(filters, formula("ngcPT,gmcT->ngmP", &sliding)?);
    with_bias(call, ungrouped(y, &w.shape()[0])?)
}

fn conv_transpose<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let (x, w, groups) = operands(call)?;
    let reason = format!("the channels of {} must match the first axis of {}", x.ty(), w.ty());
    x.builder().require(&x.shape()[1], &w.shape()[0], reason)?;
    let stated = Sliding::stated(call, x, &w.shape()[LEADING..])?;
    let covered = stated.map(|track| Track {
        length: (&track.length - 1) * track.stride + track.span(),
        before: 0.into(),
        after: 0.into(),
        ..track.clone()
    });
    let kept = kept_windows(call, &stated, &covered)?;

    let members = members(w, groups)?;
    let (samples, filters) = (grouped(x, 1, groups, &members), grouped(w, 0, groups, &members));
    let windows = samples.contract(filters, formula("ngcP,gcmT->ngmPT", &stated)?);
    let y = windows.overlap_add(covered.slides(LEADING + 1));

    // The output may reach past the last window, where it is zero.
    let room = kept.iter().zip(&covered.tracks).map(|(window, track)| {
        Window::contiguous(0, (&window.start + &window.length).greatest(&track.length))
    });
    let y = y.pad(with_last_windows(y, room.collect()), 0.0);
    let y = y.slice(with_last_windows(y, kept));
    with_bias(call, ungrouped(y, &(&w.shape()[1] * groups))?)
}

/// The part of each axis that a transposed convolution gives, of all that its windows cover.
fn kept_windows(call: &Call, stated: &Sliding, covered: &Sliding) -> Result<Vec<Window>> {
    let (rank, auto_pad) = (stated.tracks.len(), call.word("auto_pad")?);
    let is_same = matches!(auto_pad, AutoPad::SameUpper | AutoPad::SameLower);
    let same = || stated.tracks.iter().map(|track| &track.length * track.stride).collect_vec();
    let wanted = call.list::<Dim>("output_shape", rank)?.or_else(|| is_same.then(same));
    let extras = integers(call, "output_padding", rank, 0)?;
    let windows = izip!(0.., &stated.tracks, &covered.tracks, extras);
    let windows = windows.map(|(at, track, covered, extra)| {
        let whole = &covered.length + extra;
        let Some(length) = wanted.as_ref().map(|lengths| &lengths[at]) else {
            return Window::contiguous(&track.before, whole - &track.before - &track.after);
        };
        let cut = (whole - length).greatest(0);
        let start = if auto_pad == AutoPad::SameUpper { cut.floor_div(2) } else { cut.ceil_div(2) };
        Window::contiguous(start, length)
    });
    Ok(windows.collect())
}

/// The data, the weights and the number of groups.
fn operands<'b>(call: &Call<'_, 'b>) -> Result<(Tracer<'b>, Tracer<'b>, i64)> {
    let (x, w) = (call.operand("x")?, call.operand("w")?);
    infer::numeric(&x.ty())?;
    let (x_ty, w_ty, most) = (x.ty(), w.ty(), POSITIONS.len());
    ensure!(Sliding::rank_of(x)? <= most, "expected at most {most} spatial axes, got {x_ty}");
    let alike = x.rank() == w.rank() && x.dtype() == w.dtype();
    ensure!(alike, "the weights must have the dtype and the rank of {x_ty}, got {w_ty}");
    let groups = call.get("group")?.unwrap_or(1);
    ensure!(groups > 0, "`group` must be positive, got {groups}");
    Ok((x, w, groups))
}

/// One group's share of the first axis of the weights.
fn members(w: Tracer, groups: i64) -> Result<Dim> {
    let reason =
        format!("{groups} groups must divide the first axis of {} with no remainder", w.ty());
    w.builder().require(&w.shape()[0].modulo(groups), &0.into(), reason)?;
    Ok(w.shape()[0].floor_div(groups))
}

fn grouped<'b>(x: Tracer<'b>, axis: usize, groups: i64, members: &Dim) -> Tracer<'b> {
    let mut shape = x.shape();
    shape.splice(axis..=axis, [groups.into(), members.clone()]);
    x.reshape(&shape)
}

fn ungrouped<'b>(y: Tracer<'b>, channels: &Dim) -> Result<Tracer<'b>> {
    y.builder().status()?;
    let mut shape = y.shape();
    shape.splice(1..=2, [channels.clone()]);
    Ok(y.reshape(&shape))
}

/// `pattern` with the letters of the positions for `P`, and those of the taps for `T`.
fn formula(pattern: &str, sliding: &Sliding) -> Result<Contraction> {
    let rank = sliding.tracks.len();
    pattern.replace('P', &POSITIONS[..rank]).replace('T', &TAPS[..rank]).parse()
}

fn with_bias<'b>(call: &Call<'_, 'b>, y: Tracer<'b>) -> Result<Vec<Tracer<'b>>> {
    let Some(bias) = call.optional("bias") else { return Ok(vec![y]) };
    let (y_ty, bias_ty) = (y.ty(), bias.ty());
    ensure!(y.dtype() == bias.dtype(), "the bias must have the dtype of {y_ty}, got {bias_ty}");
    let reason = format!("the bias {bias_ty} must have one entry for each channel of {y_ty}");
    let bias = bias.conform(&y_ty.shape[1..LEADING], &reason)?;
    Ok(vec![y + bias.unsqueeze(&chain!([0], LEADING..y.rank()).collect_vec())])
}
