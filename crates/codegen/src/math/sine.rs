//! The sine and the cosine: an angle is reduced by multiples of π/2, and the rest takes a series.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use gradfuse_ir::{Comparison, DType};

use super::pair::Pair;
use super::{ByWidth, FRACTION_BITS, horner, inverse_factorial, nearest_integer};
use crate::emit::Value;

/// π/2 as a sum of three floats.
const RIGHT_ANGLE: ByWidth<[f64; 3]> = ByWidth {
    single: [FRAC_PI_2 as f32 as f64, -4.371138828673793e-08, -1.7151245100058819e-15],
    double: [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33],
};

/// Above this, those three are too few or the count of right angles is too coarse.
const HUGE: ByWidth<f64> = ByWidth { single: (1i64 << 17) as f64, double: (1i64 << 40) as f64 };

const DIGIT_BITS: i32 = 52;

/// The digits of 2/π after the point.
const DIGITS: [i64; 23] = [
    0xa2f9836e4e441,
    0x529fc2757d1f5,
    0x34ddc0db62959,
    0x93c439041fe51,
    0x63abdebbc561b,
    0x7246e3a424dd2,
    0xe006492eea09d,
    0x1921cfe1deb1c,
    0xb129a73ee8823,
    0x5f52ebb4484e9,
    0x9c7026b45f7e4,
    0x13991d6398353,
    0x39f49c845f8bb,
    0xdf9283b1ff897,
    0xffde05980fef2,
    0xf118b5a0a6d1f,
    0x6d367ecf27cb0,
    0x9b74f463f669e,
    0x5fea2d7527bac,
    0x7ebe5f17b3d07,
    0x39f78a5292ea6,
    0xbfb5fb11f8d5d,
    0x0856033046fc7,
];

/// Enough for the largest float, for all that can cancel, and for the bits of the result.
const DIGITS_NEEDED: ByWidth<usize> = ByWidth { single: 4, double: DIGITS.len() };

/// The terms of each series after its first, up to π/4.
const TERMS: ByWidth<i32> = ByWidth { single: 5, double: 8 };

pub fn sin(x: Value) -> Value {
    let sign = x.to_bits() ^ x.abs().to_bits();
    (turned_sine(x.abs(), 0).to_bits() ^ sign).reinterpret(x.ty.dtype)
}

pub fn cos(x: Value) -> Value {
    turned_sine(x.abs(), 1)
}

/// `sin(x + turns π/2)` for an `x` that is not negative.
fn turned_sine(x: Value, turns: i64) -> Value {
    // A sum this large has no bits after the point, so its last bits are the quadrant.
    let rounder = 1.5 * (1i64 << FRACTION_BITS.of(x)) as f64;
    let rounded = x.mul_add(FRAC_2_PI, rounder);
    let count = rounded - rounder;
    let rest = RIGHT_ANGLE.of(x).iter().fold(x, |rest, part| count.mul_add(-part, rest));
    let usual = in_quadrant(rounded.to_bits() + turns, rest);

    let is_huge = x.compare(Comparison::Gt, HUGE.of(x));
    let rare = || {
        let [count, rest] = reduce_huge(x).map(|wide| wide.cast(x.ty.dtype));
        usual.unless(is_huge, in_quadrant((count + rounder).to_bits() + turns, rest)).raw
    };
    x.with_raw(x.code.usually(!is_huge.any(), || usual.raw, rare))
}

/// `sin(quadrant π/2 + r)`.
fn in_quadrant<'a>(quadrant: Value<'a>, r: Value<'a>) -> Value<'a> {
    let square = r * r;
    let series = |first_degree: i32| {
        let term = |n: i32| (-1f64).powi(n) * inverse_factorial(first_degree + 2 * n);
        horner(square, &(1..=TERMS.of(r)).map(term).collect::<Vec<_>>())
    };
    let (sine, cosine) = ((r * square).mul_add(series(1), r), square.mul_add(series(0), 1.0));
    let has_bit = |bit: i64| (quadrant & bit).compare(Comparison::Ne, 0);
    let size = has_bit(1).select(cosine, sine);
    has_bit(2).select(-size, size)
}

/// The count of right angles in `x`, less some whole turns, and the angle that is left, in f64.
///
/// This is Payne and Hanek's way: each product with a digit of 2/π is exact, and drops its whole
/// turns before it is added.
fn reduce_huge(x: Value) -> [Value; 2] {
    let (code, digits, wide) = (x.code, &DIGITS[..DIGITS_NEEDED.of(x)], x.cast(DType::F64));
    let zero = wide.like(0.0);
    let start = [code.index(0), wide, zero, zero, zero];
    let [_, _, count, high, low] = code.iterate(start, |[place, scaled, mut count, high, low]| {
        // Selects keep the digits out of memory, which a kernel would have to be given.
        let digit = digits.iter().zip(0..).fold(zero.lane(0), |digit, (&value, own)| {
            digit.unless(place.compare(Comparison::Eq, own), value)
        });
        let scaled = scaled * 0.5f64.powi(DIGIT_BITS);
        let product = Pair::product(scaled, digit.splat(x.ty.lanes));
        let mut fraction = Pair { high, low };
        for part in [product.high, product.low] {
            let sum = Pair::sum(fraction.high, nearest_integer(part * 0.25).mul_add(-4.0, part));
            let whole = nearest_integer(sum.high);
            count = count + whole;
            fraction = Pair::sum(sum.high - whole, sum.low + fraction.low);
        }
        let next = place + 1;
        let goes_on = next.compare(Comparison::Lt, digits.len() as i64);
        ([next, scaled, count, fraction.high, fraction.low], goes_on)
    });
    let right_angle = Pair::constant(wide, FRAC_PI_2, RIGHT_ANGLE.double[1]);
    [count, (Pair { high, low } * right_angle).rounded()]
}
