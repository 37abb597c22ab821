//! The f32 exponential, logarithm and erf of AVX-512. A table of 32 entries fits in two registers
//! and shortens the polynomials, and the instructions for exponents settle the special values.
//!
//! Scalars and short vectors take a whole register too, so that they get the same bits.

use std::array;
use std::f64::consts::{LN_2, LOG2_E, PI};
use std::sync::LazyLock;

use gradfuse_ir::kernel::VectorType;
use gradfuse_ir::{Comparison, DType, Target};

use super::exp::LN_2_REST;
use super::{FRACTION_BITS, horner};
use crate::emit::Value;

const LANES: u32 = 16;
const INDEX_BITS: i64 = 5;
const ENTRIES: usize = 1 << INDEX_BITS;

/// `(exp(r) - 1) / r` for `|r| <= ln(2) / 64`: 5.3e-8.
const EXP: [f64; 2] = [1.0000147, 0.49999997];

/// `log(1 + r) / r` for `r` between -1/62 and 1/32: 8.5e-9.
const LOG: [f64; 4] = [1.0, -0.50000125, 0.33337152, -0.24414979];

/// The pieces of erf in each unit of its argument, and the degree of their polynomials.
const ERF_DENSITY: f64 = 8.0;
const ERF_DEGREE: usize = 5;

pub fn applies_to(x: Value) -> bool {
    matches!(x.code.target, Target::Cpu(level) if level.has_mask_registers())
        && x.ty.dtype == DType::F32
}

/// `exp(rate * x)`, where `rate` is a power of two or its negative.
pub fn exp(x: Value, rate: f64) -> Value {
    let powers = array::from_fn(|entry| libm::exp2(entry as f64 / ENTRIES as f64));
    x.in_pieces(LANES, |x| {
        // The other end needs no limit: the polynomial is positive, and scaling by +inf gives +inf
        // even for a NaN.
        const VANISHES: f64 = -128.0;
        let x = if rate > 0.0 { x.at_least(VANISHES / rate) } else { x.at_most(VANISHES / rate) };

        // `rate * x = n ln(2) + r`, where `n` counts in 32nds, which are the last bits of the sum.
        let rounder = 1.5 * (1 << (FRACTION_BITS.single - INDEX_BITS)) as f64;
        let rounded = x.mul_add(rate * LOG2_E, rounder);
        let n = rounded - rounder;
        let r_over_rate = n.mul_add(-LN_2_REST.single / rate, n.mul_add(-LN_2 / rate, x));

        let power = table_permute(&powers, rounded.to_bits());
        let slope = r_over_rate.mul_add(EXP[1] * rate * rate, EXP[0] * rate);
        // This scales by `2^floor(n)`.
        instruction("scalef", (power * r_over_rate).mul_add(slope, power), Some(n))
    })
}

/// With `x = 2^e m`, and `c` near `1 / m`: `log(x) = e ln(2) - log(c) + log(m c)`.
pub fn log(x: Value) -> Value {
    static TABLE: LazyLock<[(f64, f64); ENTRIES]> = LazyLock::new(|| array::from_fn(log_entry));
    x.in_pieces(LANES, |x| {
        const FROM_1_TO_2_OR_NAN_IF_NEGATIVE: i64 = 0b1100;
        let mode = x.code.constant(VectorType::scalar(DType::I32), FROM_1_TO_2_OR_NAN_IF_NEGATIVE);
        let (exponent, fraction) =
            (instruction("getexp", x, None), instruction("getmant", x, Some(mode)));
        // The bits of a normal `x` are ready sooner, and begin as its fraction's do.
        let normal = if x.code.keeps_subnormals.get() { fraction } else { x };
        let entry = normal.to_bits() >> (FRACTION_BITS.single - INDEX_BITS);
        let r = fraction.mul_add(table_permute(&TABLE.map(|it| it.0), entry), -1.0);
        r.mul_add(
            horner(r, &LOG),
            exponent.mul_add(LN_2, table_permute(&TABLE.map(|it| it.1), entry)),
        )
    })
}

/// `c` and `-log(c)` for the fractions that start with the bits of `entry`.
///
/// Just below 1, that logarithm nearly cancels against `ln(2)`, so its rounding would show. It
/// therefore has the same error as the f32 `ln(2)`, and `c` is a nearby f32 that adds no more.
fn log_entry(entry: usize) -> (f64, f64) {
    const NEIGHBOURS: u32 = 128;
    let with_log = |c: f64| (c, -libm::log(c) - LN_2_REST.single);
    let rounding = |(_, log): &(f64, f64)| (log - f64::from(*log as f32)).abs();
    match entry {
        0 => (1.0, 0.0),
        _ if entry == ENTRIES - 1 => (0.5, LN_2),
        _ => {
            let middle = (1.0 + (entry as f32 + 0.5) / ENTRIES as f32).recip().to_bits();
            let nearby = (middle - NEIGHBOURS..middle + NEIGHBOURS).map(f32::from_bits);
            let entries = nearby.map(|c| with_log(c.into()));
            entries.min_by(|a, b| rounding(a).total_cmp(&rounding(b))).expect("some are nearby")
        }
    }
}

/// A polynomial for each piece, in the distance `r` from its start. The first piece has `r`
/// itself for a constant term, since that is exact and is most of the result.
pub fn erf(x: Value) -> Value {
    static TABLE: LazyLock<[[f64; ERF_DEGREE + 1]; ENTRIES]> =
        LazyLock::new(|| array::from_fn(erf_entry));
    x.in_pieces(LANES, |x| {
        let size = x.abs().at_most((ENTRIES - 1) as f64 / ERF_DENSITY);
        let piece = (size * ERF_DENSITY).intrinsic("llvm.floor", &[]);
        let r = piece.mul_add(-ERF_DENSITY.recip(), size);
        let entry = (piece + (1 << FRACTION_BITS.single) as f64).to_bits();
        let mut terms: [_; ERF_DEGREE + 1] =
            array::from_fn(|power| table_permute(&TABLE.map(|it| it[power]), entry));
        terms[0] = terms[0].unless(piece.compare(Comparison::Eq, 0.0), r);
        let sum = terms.into_iter().rev().reduce(|sum, term| sum.mul_add(r, term));
        sum.expect("a polynomial has terms").intrinsic("llvm.copysign", &[x.raw])
    })
}

/// Interpolates at the piece's start and at its Chebyshev nodes, lowest degree first. The last
/// piece is within an ulp of 1, which it must give for all that lies beyond.
fn erf_entry(entry: usize) -> [f64; ERF_DEGREE + 1] {
    if entry == ENTRIES - 1 {
        return array::from_fn(|power| if power == 0 { 1.0 } else { 0.0 });
    }
    let nodes: [f64; ERF_DEGREE + 1] = array::from_fn(|k| {
        let angle = PI * (k as f64 - 0.5) / ERF_DEGREE as f64;
        if k == 0 { 0.0 } else { (1.0 - libm::cos(angle)) / (2.0 * ERF_DENSITY) }
    });
    // Newton's divided differences, then multiplied out.
    let mut terms = nodes.map(|r| libm::erf(entry as f64 / ERF_DENSITY + r));
    for order in 1..=ERF_DEGREE {
        for k in (order..=ERF_DEGREE).rev() {
            terms[k] = (terms[k] - terms[k - 1]) / (nodes[k] - nodes[k - order]);
        }
    }
    for node in (0..ERF_DEGREE).rev() {
        for k in node..ERF_DEGREE {
            terms[k] -= nodes[node] * terms[k + 1];
        }
    }
    if entry == 0 {
        terms[1] -= 1.0;
    }
    terms
}

/// The entries that the last bits of each lane of `index` name.
fn table_permute<'a>(table: &[f64; ENTRIES], index: Value<'a>) -> Value<'a> {
    let (low, high) = table.split_at(LANES as usize);
    let [low, high] = [low, high].map(|half| index.code.lanes(DType::F32, half.iter().copied()));
    let arguments = [low.raw, index.raw, high.raw];
    let call = index.code.intrinsic("llvm.x86.avx512.vpermi2var.ps.512", &[], &arguments);
    low.with_raw(call.try_as_basic_value().unwrap_basic())
}

/// Applies an instruction to all lanes, in the current rounding mode.
fn instruction<'a>(name: &str, x: Value<'a>, second: Option<Value<'a>>) -> Value<'a> {
    const CURRENT_ROUNDING: i64 = 4;
    let all_lanes = x.code.constant(x.ty.with_dtype(DType::Bool), true).packed();
    let rounding = x.code.constant(VectorType::scalar(DType::I32), CURRENT_ROUNDING);
    let mut arguments = vec![x.raw];
    arguments.extend(second.map(|it| it.raw));
    arguments.extend([x.raw, all_lanes.into(), rounding.raw]);
    let call = x.code.intrinsic(&format!("llvm.x86.avx512.mask.{name}.ps.512"), &[], &arguments);
    x.with_raw(call.try_as_basic_value().unwrap_basic())
}
