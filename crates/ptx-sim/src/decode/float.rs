//! Floating-point arithmetic, rounded to nearest.

use super::types::PREDICATE;
use super::{Decoder, Type};
use crate::approximation::Bound;
use crate::code::{Op, ones};
use crate::format::{BF16, F16, F32, F64, Format, Rounding, single, single_bits, sum_to_odd};
use crate::syntax::Parsed;

pub fn decode(decoder: &mut Decoder, ty: Type, format: Format) -> Parsed<Op> {
    let precision = match decoder.name {
        "add" | "sub" | "mul" => decoder.one_of(&["rn"]).or(Some("rn")),
        "fma" | "mad" => decoder.one_of(&["rn"]),
        "div" if format == F32 => decoder.one_of(&["rn", "full", "approx"]),
        "div" | "sqrt" if format == F64 => decoder.one_of(&["rn"]),
        "sqrt" | "rcp" if format.bits > 16 => decoder.one_of(&["rn", "approx"]),
        "rsqrt" if format.bits > 16 => decoder.one_of(&["approx"]),
        "ex2" | "tanh" if format != F64 => decoder.one_of(&["approx"]),
        "lg2" | "sin" | "cos" if format == F32 => decoder.one_of(&["approx"]),
        "min" | "max" | "neg" | "abs" => Some("exact"),
        "copysign" if format.bits > 16 => {
            let sign = format.sign();
            return decoder.map(ty, [ty; 2], move |[a, b]| a & sign | b & !sign);
        }
        "testp" if format.bits > 16 => return test(decoder, ty, format),
        _ => None,
    };
    // The approximations of f64 keep only the upper half of its bits.
    let precision = precision.filter(|&it| it != "approx" || format != F64);
    let precision = precision.ok_or_else(|| decoder.unknown())?;
    let flushes = format != F64 && decoder.flag("ftz");
    let saturates = matches!(decoder.name, "add" | "sub" | "mul" | "fma" | "mad")
        && matches!(format, F16 | F32)
        && decoder.flag("sat");
    if !flushes
        && !saturates
        && let Some(op) = native(decoder, ty, format)
    {
        return op;
    }
    let approximates = matches!(precision, "approx" | "full");
    let general = General { ty, format, flushes, saturates, approximates };
    match decoder.name {
        "add" => general.map(decoder, |[a, b]| a + b),
        "sub" => general.map(decoder, |[a, b]| a - b),
        "mul" => general.map(decoder, |[a, b]| a * b),
        // The product of two narrower numbers is exact.
        "fma" | "mad" => general.map(decoder, |[a, b, c]| sum_to_odd(a * b, c)),
        // It multiplies by the reciprocal, which is flushed to zero.
        "div" if precision == "approx" => general.map(decoder, |[a, b]| {
            if b.abs() > 2f64.powi(126) { a * 0f64.copysign(b) } else { a / b }
        }),
        "div" => general.map(decoder, |[a, b]| a / b),
        "sqrt" => general.map(decoder, |[a]| a.sqrt()),
        "rcp" => general.map(decoder, |[a]| a.recip()),
        "rsqrt" => general.map(decoder, |[a]| a.sqrt().recip()),
        "ex2" => general.map(decoder, |[a]| a.exp2()),
        "lg2" => general.map(decoder, |[a]| a.log2()),
        "tanh" => general.map(decoder, |[a]| a.tanh()),
        "sin" => general.map(decoder, |[a]| a.sin()),
        "cos" => general.map(decoder, |[a]| a.cos()),
        "neg" => general.map(decoder, |[a]| -a),
        "abs" => general.map(decoder, |[a]| a.abs()),
        name => {
            let (is_max, keeps_nan) = (name == "max", format != F64 && decoder.flag("NaN"));
            general.map(decoder, move |[a, b]| match (a.is_nan(), b.is_nan()) {
                (false, false) if a.total_cmp(&b).is_gt() == is_max => a,
                (false, false) => b,
                _ if keeps_nan => f64::NAN,
                (true, _) => b,
                (false, true) => a,
            })
        }
    }
}

/// The commonest instructions, in the host's own arithmetic.
fn native(decoder: &mut Decoder, ty: Type, format: Format) -> Option<Parsed<Op>> {
    let double = f64::from_bits;
    Some(match (decoder.name, format) {
        ("add", F32) => decoder.map(ty, [ty; 2], |[a, b]| single_bits(single(a) + single(b))),
        ("sub", F32) => decoder.map(ty, [ty; 2], |[a, b]| single_bits(single(a) - single(b))),
        ("mul", F32) => decoder.map(ty, [ty; 2], |[a, b]| single_bits(single(a) * single(b))),
        ("fma" | "mad", F32) => decoder
            .map(ty, [ty; 3], |[a, b, c]| single_bits(single(a).mul_add(single(b), single(c)))),
        ("add", F64) => decoder.map(ty, [ty; 2], move |[a, b]| (double(a) + double(b)).to_bits()),
        ("sub", F64) => decoder.map(ty, [ty; 2], move |[a, b]| (double(a) - double(b)).to_bits()),
        ("mul", F64) => decoder.map(ty, [ty; 2], move |[a, b]| (double(a) * double(b)).to_bits()),
        ("fma" | "mad", F64) => decoder
            .map(ty, [ty; 3], move |[a, b, c]| double(a).mul_add(double(b), double(c)).to_bits()),
        // sm_80 has only fused multiply-adds for these.
        ("add" | "sub" | "mul", BF16) => Err(decoder.unknown()),
        _ => return None,
    })
}

/// Arithmetic by way of f64, for any format and modifier.
#[derive(Clone, Copy)]
struct General {
    ty: Type,
    format: Format,
    flushes: bool,
    saturates: bool,
    approximates: bool,
}

impl General {
    fn map<const N: usize>(
        self,
        decoder: &mut Decoder,
        function: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
    ) -> Parsed<Op> {
        let Self { ty, format, flushes, saturates, approximates } = self;
        let approximated = approximates.then(|| decoder.name.to_owned());
        let flush = move |bits| if flushes { format.flush(bits) } else { bits };
        decoder.map(ty, [ty; N], move |sources| {
            let at = |shift: u32| {
                let value = |bits: u64| format.value(flush(bits >> shift & ones(format.bits)));
                let operands = sources.map(value);
                let exact = function(operands);
                let result = approximated.as_ref().map_or(exact, |name| {
                    Bound::of(name, format, operands[0]).worst(exact, &operands, format)
                });
                let result = if saturates { saturate(result) } else { result };
                flush(format.round(result, Rounding::Nearest)) << shift
            };
            if ty.is_pair() { at(0) | at(16) } else { at(0) }
        })
    }
}

/// Clamps to the unit interval. A NaN becomes zero.
pub fn saturate(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

fn test(decoder: &mut Decoder, ty: Type, format: Format) -> Parsed<Op> {
    let holds: fn(f64) -> bool =
        match decoder.one_of(&["finite", "infinite", "number", "notanumber"]) {
            Some("finite") => f64::is_finite,
            Some("infinite") => f64::is_infinite,
            Some("number") => |value| !value.is_nan(),
            Some("notanumber") => f64::is_nan,
            _ => return Err(decoder.unknown()),
        };
    decoder.map(PREDICATE, [ty], move |[bits]| holds(format.value(bits)).into())
}
