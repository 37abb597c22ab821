//! The discrete Fourier transform, by Cooley and Tukey's factoring into short dense transforms.
//! A length with no small factor goes through Bluestein's convolution.
//!
//! Within this file a signal is `[rows, parts, length]`, with a real part and perhaps an imaginary one.

use std::f64::consts::{PI, TAU};

use itertools::{Itertools, chain};

use super::{Call, Definition};
use crate::{Builder, DType, Dim, Error, Result, Tracer, Window, ensure};

pub(super) const DEFINITIONS: &[Definition] = &[Definition {
    name: "dft",
    operands: &["x"],
    attributes: &["axis", "length", "inverse", "onesided"],
    define: dft,
}];

/// The longest transform that is one dense matrix, and the longest that is chosen as a factor.
const LONGEST_DENSE: i64 = 64;
const LONGEST_FACTOR: i64 = 32;

/// Above the error of a sine in f64, and below the sine of the least angle.
const ROUNDING: f64 = 1e-12;

/// Products of two positions must fit in 64 bits.
const LONGEST: i64 = 1 << 30;

fn dft<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let given = call.floats("x")?;
    let (ty, last) = (given.ty(), given.rank().saturating_sub(1));
    let has_parts = ty.rank() >= 2 && (ty.shape[last].is(1) || ty.shape[last].is(2));
    ensure!(has_parts, "expected a last axis of 1 for real or 2 for complex numbers, got {ty}");
    let axis = call.axis("axis", -2, ty.rank())?;
    ensure!(axis != last, "the last axis of {ty} holds the parts of a number, and is no signal");
    let (inverse, onesided) = (call.flag("inverse")?, call.flag("onesided")?);
    let (own, gives_real) = (&ty.shape[axis], inverse && onesided);
    ensure!(!onesided || ty.shape[last].is(2) == inverse, "`onesided` is for a real signal");
    let usual = if gives_real { (own - 1) * 2 } else { own.clone() };
    let length = call.get::<Dim>("length")?.unwrap_or(usual);
    let Some(n) = length.as_constant() else {
        return Err(Error::Unsupported(format!("the length must be fixed, got {length}")));
    };
    ensure!((1..=LONGEST).contains(&n), "the length must be from 1 to 2^30, got {n}");

    let others = (0..last).filter(|&other| other != axis).collect_vec();
    let x = given.cast(ty.dtype.arithmetic()).transpose(&[&others[..], &[last, axis]].concat());
    let mut x = x.reshape(&[given.count(&others), ty.shape[last].clone(), own.clone()]);
    let (builder, half) = (x.builder(), n / 2 + 1);
    if gives_real {
        // Each bin stands for its mirror image too, but for the first and the middle one.
        let bins = builder.iota(half, DType::I64);
        let is_lone = bins.eq(0) | (bins * 2).eq(n);
        x = resized(x, half) * builder.scalar(1.0, x.dtype()).where_true(is_lone, 2.0);
    }
    let bins = if onesided && !inverse { half } else { n };
    let y = transform(resized(x, n), n, bins, if inverse { 1.0 } else { -1.0 })?;
    let y = if inverse { y / n as f64 } else { y };
    let y = if gives_real { part(y, 1, 0) } else { y };

    let shape = chain(others.iter().map(|&at| ty.shape[at].clone()), y.shape().split_off(1));
    let mut order = (0..others.len()).collect_vec();
    order.insert(axis, last);
    order.push(last - 1);
    Ok(vec![y.reshape(&shape.collect_vec()).transpose(&order).cast(ty.dtype)])
}

/// The first `bins` of the transform of `n` points, whose exponent has this sign.
fn transform(x: Tracer, n: i64, bins: i64, sign: f64) -> Result<Tracer> {
    x.builder().status()?;
    let (builder, [rows, parts]) = (x.builder(), [0, 1].map(|axis| x.count(&[axis])));
    if n <= LONGEST_DENSE {
        return Ok(x.contract(dense(x, n, bins, sign)?, "bcj,cjdk->bdk".parse()?));
    }
    let factors = chain((2..=LONGEST_FACTOR).rev(), LONGEST_FACTOR..=LONGEST_DENSE);
    let Some(first) = factors.into_iter().find(|factor| n % factor == 0) else {
        return bluestein(x, n, bins, sign);
    };
    // Point `second * j + r` goes to bin `k + first * l`.
    let second = n / first;
    let blocks = x.reshape(&[rows.clone(), parts, first.into(), second.into()]);
    let short = blocks.contract(dense(x, first, first, sign)?, "bcjr,cjdk->brdk".parse()?);
    let twiddles = angles(builder, [second, first], n, sign).unsqueeze(&[1]);
    let twisted = rotated(short, 2, twiddles)?.transpose(&[0, 3, 2, 1]);
    let lines = twisted.reshape(&[&rows * first, 2.into(), second.into()]);
    let kept = (bins + first - 1) / first;
    let y = transform(lines, second, kept, sign)?;
    let y =
        y.reshape(&[rows.clone(), first.into(), 2.into(), kept.into()]).transpose(&[0, 2, 3, 1]);
    Ok(resized(y.reshape(&[rows, 2.into(), (kept * first).into()]), bins))
}

/// With `jk = (j^2 + k^2 - (k - j)^2) / 2`, the transform is a convolution with a chirp.
fn bluestein(x: Tracer, n: i64, bins: i64, sign: f64) -> Result<Tracer> {
    let (builder, size) = (x.builder(), (2 * n as u64).next_power_of_two() as i64);
    let angles = |count: i64| chirp_angles(builder.iota(count, DType::I64), n, sign);
    let complex = x.pad_axis(1, Window::contiguous(0, 2), 0.0);
    let spectrum = transform(resized(rotated(complex, 1, angles(n))?, size), size, size, -1.0)?;

    let at = builder.iota(size, DType::I64);
    let distance = at.min(-at + size);
    let phases = -chirp_angles(distance, n, sign).unsqueeze(&[0, 1]);
    let filter = builder.concat(&[phases.cos(), phases.sin()], 1)?.where_true(distance.lt(n), 0.0);
    let filter = transform(filter.cast(x.dtype()), size, size, -1.0)? / size as f64;
    let product = multiplied(spectrum, 1, [0, 1].map(|which| part(filter, 1, which)))?;
    rotated(transform(product, size, bins, 1.0)?, 1, angles(bins))
}

fn chirp_angles(at: Tracer, n: i64, sign: f64) -> Tracer {
    (at * at).fmod(2 * n).cast(DType::F64) * (sign * PI / n as f64)
}

/// The real matrix `[parts of x, n, 2, bins]` of a transform.
fn dense(x: Tracer, n: i64, bins: i64, sign: f64) -> Result<Tracer> {
    let (builder, angles) = (x.builder(), angles(x.builder(), [n, bins], n, sign));
    let [cos, sin] = cos_and_sin(angles).map(|it| it.unsqueeze(&[0, 2]).cast(x.dtype()));
    let of_real = builder.concat(&[cos, sin], 2)?;
    match x.count(&[1]).is(1) {
        true => Ok(of_real),
        false => builder.concat(&[of_real, builder.concat(&[-sin, cos], 2)?], 0),
    }
}

/// `sign * 2 pi * j * k / n` in f64, for `j` and `k` below `counts`.
fn angles(builder: &Builder, counts: [i64; 2], n: i64, sign: f64) -> Tracer<'_> {
    let [j, k] = counts.map(|count| builder.iota(count, DType::I64));
    (j.unsqueeze(&[1]) * k).fmod(n).cast(DType::F64) * (sign * TAU / n as f64)
}

/// `x`, whose two parts lie along `axis`, times `exp(i * angles)`.
fn rotated<'b>(x: Tracer<'b>, axis: usize, angles: Tracer<'b>) -> Result<Tracer<'b>> {
    multiplied(x, axis, cos_and_sin(angles).map(|it| it.cast(x.dtype())))
}

/// They are exactly 0 at a multiple of a right angle, so that a bin that is real has no imaginary part.
fn cos_and_sin(angles: Tracer) -> [Tracer; 2] {
    [angles.cos(), angles.sin()].map(|it| it.unless(it.abs().lt(ROUNDING), 0.0))
}

fn multiplied<'b>(x: Tracer<'b>, axis: usize, [c, d]: [Tracer<'b>; 2]) -> Result<Tracer<'b>> {
    let [a, b] = [0, 1].map(|which| part(x, axis, which));
    x.builder().concat(&[a * c - b * d, a * d + b * c], axis)
}

fn part(x: Tracer, axis: usize, which: i64) -> Tracer {
    x.slice_axis(axis, Window::contiguous(which, 1))
}

/// Cut, or padded with zeros.
fn resized(x: Tracer, length: i64) -> Tracer {
    let kept = x.slice_axis(2, Window::contiguous(0, x.count(&[2]).least(length)));
    kept.pad_axis(2, Window::contiguous(0, length), 0.0)
}
