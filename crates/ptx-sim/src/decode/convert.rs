//! `cvt`.

use super::float::saturate;
use super::types::B32;
use super::{Decoder, Type};
use crate::code::{Op, ones};
use crate::format::Rounding::{self, Down, Nearest, Up, Zero};
use crate::format::{F32, F64, Format, single, single_bits, sum_to_odd};
use crate::syntax::Parsed;

/// The low bits of an f32, which tf32 lacks.
const TF32_UNUSED: u64 = 0x1fff;

const TO_FLOAT: [(&str, Rounding); 4] = [("rn", Nearest), ("rz", Zero), ("rm", Down), ("rp", Up)];
const TO_INTEGER: [(&str, Rounding); 4] =
    [("rni", Nearest), ("rzi", Zero), ("rmi", Down), ("rpi", Up)];

pub fn decode(decoder: &mut Decoder) -> Parsed<Op> {
    if decoder.flag("tf32") {
        return to_tf32(decoder);
    }
    let (to, from) = (decoder.ty()?, decoder.ty()?);
    let is_number = |ty: Type| ty.is_integer() || ty.format().is_some();
    decoder.require(is_number(to) && is_number(from) && !from.is_pair())?;
    match (to.format(), from.format()) {
        (None, None) => between_integers(decoder, to, from),
        (None, Some(format)) => to_integer(decoder, to, from, format),
        (Some(format), None) => from_integer(decoder, to, from, format),
        (Some(target), Some(source)) => between_floats(decoder, to, from, target, source),
    }
}

/// To nearest, with ties away from zero. A carry out of the fraction raises the exponent.
fn to_tf32(decoder: &mut Decoder) -> Parsed<Op> {
    let (is_away, from) = (decoder.flag("rna"), decoder.ty()?);
    decoder.require(is_away && from.format() == Some(F32))?;
    decoder.map(B32, [from], |[bits]| {
        let value = single(bits);
        let half_step = if value.is_nan() { 0 } else { TF32_UNUSED.div_ceil(2) };
        (single_bits(value) + half_step) & !TF32_UNUSED
    })
}

fn between_integers(decoder: &mut Decoder, to: Type, from: Type) -> Parsed<Op> {
    if decoder.flag("sat") {
        return decoder.map(to, [from], move |[a]| to.clamp(from.integer(a)) as u64);
    }
    let extension = |ty: Type| {
        let (kept, flip) = (ones(ty.bits), ty.order_flip());
        move |bits: u64| (bits & kept ^ flip).wrapping_sub(flip)
    };
    let (from_source, to_register) = (extension(from), extension(to));
    decoder.map(to, [from], move |[a]| to_register(from_source(a)))
}

fn to_integer(decoder: &mut Decoder, to: Type, from: Type, format: Format) -> Parsed<Op> {
    let rounding = decoder.choice(&TO_INTEGER).ok_or_else(|| decoder.unknown())?;
    let flushes = format == F32 && decoder.flag("ftz");
    // The result saturates in any case.
    decoder.flag("sat");
    let nan = if format == F64 || to.bits == 64 { 1 << (to.bits - 1) } else { 0 };
    decoder.map(to, [from], move |[a]| {
        let value = format.value(if flushes { format.flush(a) } else { a });
        if value.is_nan() { nan } else { to.clamp(rounding.to_integer(value) as i128) as u64 }
    })
}

fn from_integer(decoder: &mut Decoder, to: Type, from: Type, format: Format) -> Parsed<Op> {
    let rounding = decoder.choice(&TO_FLOAT).filter(|&it| format != F64 || it == Nearest);
    let rounding = rounding.filter(|_| !to.is_pair()).ok_or_else(|| decoder.unknown())?;
    decoder.map(to, [from], move |[a]| {
        let value = from.integer(a);
        let (high, low) = ((value >> 32) as i64 as f64 * 2f64.powi(32), f64::from(value as u32));
        format.round(if format == F64 { high + low } else { sum_to_odd(high, low) }, rounding)
    })
}

fn between_floats(
    decoder: &mut Decoder,
    to: Type,
    from: Type,
    target: Format,
    source: Format,
) -> Parsed<Op> {
    let integral = if target == source { decoder.choice(&TO_INTEGER) } else { None };
    let is_exact = target == source || target.bits > source.bits;
    let rounding = if is_exact { Some(Nearest) } else { decoder.choice(&TO_FLOAT) };
    let rounding = rounding.ok_or_else(|| decoder.unknown())?;
    let flushes = (target == F32 || source == F32) && decoder.flag("ftz");
    let flush = move |format, bits| if flushes && format == F32 { F32.flush(bits) } else { bits };
    let saturates = decoder.flag("sat");
    let convert = move |bits| {
        let value = source.value(flush(source, bits));
        let value = integral.map_or(value, |integral| integral.to_integer(value));
        flush(target, target.round(if saturates { saturate(value) } else { value }, rounding))
    };
    if to.is_pair() {
        decoder.require(source == F32)?;
        decoder.map(to, [from; 2], move |[high, low]| convert(high) << 16 | convert(low))
    } else {
        decoder.map(to, [from], move |[bits]| convert(bits))
    }
}
