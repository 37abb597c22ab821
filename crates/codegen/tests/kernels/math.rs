//! The elementary functions, against libm.

use std::f64::consts::FRAC_PI_2;

use gradfuse_ir::kernel::Expression;
use gradfuse_ir::{BinaryOp, CpuLevel, DType, Tensor, UnaryOp};

use crate::harness::{Case, LANES, levels, tensor};
use crate::sketch::{Sketch, vector};

/// The largest error in units of the last place. For f64 it includes libm's own.
const TOLERANCES: [(UnaryOp, f64); 8] = [
    (UnaryOp::Exp, 2.5),
    (UnaryOp::Log, 2.0),
    (UnaryOp::Log1p, 2.5),
    (UnaryOp::Sigmoid, 4.0),
    (UnaryOp::Tanh, 2.0),
    (UnaryOp::Erf, 2.0),
    (UnaryOp::Sin, 2.5),
    (UnaryOp::Cos, 2.5),
];

const DTYPES: [DType; 2] = [DType::F32, DType::F64];

/// A multiple of all [`LANES`].
const ROW: usize = 3 * 16 * 35;

/// The least normal number, the step after 1, and the largest number.
fn limits(dtype: DType) -> [f64; 3] {
    match dtype {
        DType::F32 => [f32::MIN_POSITIVE, f32::EPSILON, f32::MAX].map(f64::from),
        _ => [f64::MIN_POSITIVE, f64::EPSILON, f64::MAX],
    }
}

/// Of both signs: all magnitudes, the range in which `exp` is finite, and the surroundings of 1.
fn arguments(dtype: DType, rows: usize) -> Tensor {
    let [least, step, largest] = limits(dtype);
    let values = (0..rows * ROW / 8).flat_map(|n| {
        let share = (n as f64 * std::f64::consts::GOLDEN_RATIO).fract();
        let wide = (least.ln() + share * (largest.ln() - least.ln())).exp();
        let near_1 = 1.0 + step.powf(share) * if n % 2 == 0 { 1.0 } else { -1.0 };
        [wide, share * 1.01 * largest.ln(), share * 6.5, near_1].into_iter().flat_map(|x| [x, -x])
    });
    tensor(dtype, values)
}

fn case(op: UnaryOp, x: &Tensor, lanes: u32) -> Case {
    let (mut sketch, ty) = (Sketch::new(), vector(x.dtype(), lanes));
    let argument = sketch.take(ty);
    let result = sketch.define(ty, Expression::Unary(op, argument));
    sketch.give(result);
    let (name, tasks) = (format!("{op} of {ty:?}"), x.len() / lanes as usize);
    let (inputs, expected) = (vec![x.clone()], vec![x.clone()]);
    Case { name, kernel: sketch.kernel, inputs, sizes: vec![], tasks, expected }
}

/// Each argument with its result.
fn evaluate(op: UnaryOp, x: &Tensor, lanes: u32, level: CpuLevel) -> Vec<(f64, f64)> {
    let results = case(op, x, lanes).run(level).remove(0);
    x.values().zip(results.values()).map(|(x, y)| (x.as_f64(), y.as_f64())).collect()
}

fn exact(op: UnaryOp, x: f64) -> f64 {
    op.evaluate(x.into(), DType::F64).as_f64()
}

fn error_in_ulps(got: f64, exact: f64, dtype: DType) -> f64 {
    let [least, step, _] = limits(dtype);
    let rounded = gradfuse_ir::Scalar::from(exact).cast(dtype).as_f64();
    let is_flushed = got == 0.0 && exact.abs() < 2.0 * least;
    if got == rounded && got.is_infinite() || got.is_nan() && exact.is_nan() || is_flushed {
        return 0.0;
    }
    let binade = exact.abs().max(least).log2().floor().min(1023.0).exp2();
    ((got - exact) / binade / step).abs()
}

fn binary_case(op: BinaryOp, dtype: DType, pairs: &[(f64, f64)], lanes: u32) -> Case {
    let mut sketch = Sketch::new();
    let [a, b] = [(); 2].map(|()| sketch.take(vector(dtype, lanes)));
    let result = sketch.binary(op, a, b);
    sketch.give(result);
    let length = pairs.len().next_multiple_of(lanes as usize);
    let (a, b): (Vec<_>, Vec<_>) = pairs.iter().copied().cycle().take(length).unzip();
    let inputs = vec![tensor(dtype, a), tensor(dtype, b)];
    let expected =
        inputs[0].values().zip(inputs[1].values()).map(|(a, b)| op.evaluate(a, b, dtype));
    let (expected, tasks) = (vec![tensor(dtype, expected)], length / lanes as usize);
    let name = format!("{op} of {lanes} {dtype}");
    Case { name, kernel: sketch.kernel, inputs, sizes: vec![], tasks, expected }
}

pub fn cases() -> impl Iterator<Item = Case> {
    let unary = TOLERANCES.map(|(op, _)| DTYPES.map(|dtype| case(op, &arguments(dtype, 1), 3)));
    let powers = DTYPES.map(|dtype| binary_case(BinaryOp::Pow, dtype, &[(2.0, 0.5); 3], 3));
    unary.into_iter().flatten().chain(powers)
}

#[test]
fn errors_stay_within_their_tolerances() {
    for dtype in DTYPES {
        let x = arguments(dtype, 200);
        for (level, (op, tolerance)) in levels().flat_map(|it| TOLERANCES.map(|row| (it, row))) {
            let results = evaluate(op, &x, 16, level).into_iter();
            let errors = results.map(|(x, got)| (error_in_ulps(got, exact(op, x), dtype).abs(), x));
            let (error, x) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            println!("{level:?} {dtype} {op}: {error:.2} ulp at {x:e}");
            assert!(error <= tolerance, "{op}({x:e}) in {dtype} at {level:?} is {error} ulp off");
        }
    }
}

#[test]
fn special_values_are_exact() {
    for (level, dtype) in levels().flat_map(|level| DTYPES.map(|dtype| (level, dtype))) {
        let [least, _, largest] = limits(dtype);
        let specials = [0.0, f64::INFINITY, f64::NAN, least / 4.0, 1.0, 1e4, 1e30, largest];
        let x = tensor(dtype, specials.into_iter().flat_map(|x| [x, -x]));
        for (op, tolerance) in TOLERANCES {
            for (x, got) in evaluate(op, &x, 16, level) {
                let flushed = if x.abs() < least { x * 0.0 } else { x };
                let holds = [x, flushed].map(|x| exact(op, x)).into_iter().any(|exact| {
                    if exact.is_finite() && exact.fract() != 0.0 && exact != 0.5 {
                        error_in_ulps(got, exact, dtype) <= tolerance
                    } else {
                        got.to_bits() == exact.to_bits() || got.is_nan() && exact.is_nan()
                    }
                });
                assert!(holds, "{op}({x:e}) in {dtype} at {level:?} gives {got:e}");
            }
        }
    }
}

/// The reduction by π/2 cancels most where the result is nearly 0.
#[test]
fn sines_near_their_zeros_keep_their_digits() {
    // The f32 and the f64 that lie closest to a multiple of π/2.
    let hardest = [16367173.0 * 2f64.powi(72), 6381956970095103.0 * 2f64.powi(797)];
    let multiples = (1..ROW as i64 - 1).map(|n| n.pow(n as u32 % 4 + 1) as f64 * FRAC_PI_2);
    for (level, dtype) in levels().flat_map(|level| DTYPES.map(|dtype| (level, dtype))) {
        let x = tensor(dtype, multiples.clone().chain(hardest));
        for op in [UnaryOp::Sin, UnaryOp::Cos] {
            for (x, got) in evaluate(op, &x, 16, level) {
                let error = error_in_ulps(got, exact(op, x), dtype);
                assert!(error <= 2.5, "{op}({x:e}) in {dtype} at {level:?} is {error} ulp off");
            }
        }
    }
}

#[test]
fn powers_are_within_a_step() {
    for (level, dtype) in levels().flat_map(|level| DTYPES.map(|dtype| (level, dtype))) {
        let bases = arguments(dtype, 20);
        // These exponents take each base to anywhere in the dtype's range, and a little past it.
        let pairs = bases.values().zip(0..).map(|(x, n)| {
            let share = (f64::from(n) * std::f64::consts::SQRT_2).fract() * 2.1 - 1.05;
            let y = share * limits(dtype)[2].ln() / x.as_f64().abs().ln();
            (x.as_f64(), if x.as_f64() < 0.0 { y.round() } else { y })
        });
        let case = binary_case(BinaryOp::Pow, dtype, &pairs.collect::<Vec<_>>(), 16);
        let results = case.run(level).remove(0);
        for ((x, y), got) in
            case.inputs[0].values().zip(case.inputs[1].values()).zip(results.values())
        {
            let exact = BinaryOp::Pow.evaluate(x, y, DType::F64).as_f64();
            let error = error_in_ulps(got.as_f64(), exact, dtype);
            assert!(error <= 1.0, "pow({x}, {y}) in {dtype} at {level:?} is {error} ulp off");
        }
    }
}

#[test]
fn whole_and_special_powers_are_exact() {
    let specials = [0.0, 0.25, 1.0, 4.0, 1e30, f64::INFINITY, f64::NAN].map(|x| [x, -x]).concat();
    let exponents =
        [0.0, 0.5, 1.0, 2.0, 3.0, 1e30, f64::INFINITY, f64::NAN].map(|x| [x, -x]).concat();
    let is_exact = |&(x, y): &(f64, f64)| x.abs() != 1e30 || !(0.5..=3.0).contains(&y.abs());
    let specials = specials.iter().flat_map(|&x| exponents.iter().map(move |&y| (x, y)));
    for dtype in DTYPES {
        let whole = (-200..200).flat_map(|x| (0..54).map(move |y| (f64::from(x), f64::from(y))));
        let whole = whole.filter(|&(x, y)| x.powf(y).abs() * limits(dtype)[1] <= 2.0);
        let pairs: Vec<_> = whole.chain(specials.clone().filter(is_exact)).collect();
        [1, 16]
            .into_iter()
            .for_each(|lanes| binary_case(BinaryOp::Pow, dtype, &pairs, lanes).check());
    }
}

#[test]
fn remainders_are_exact_at_any_ratio() {
    for dtype in DTYPES {
        let x: Vec<_> = arguments(dtype, 4).values().map(|x| x.as_f64()).collect();
        let pairs = x.iter().copied().zip(x.iter().copied().rev().skip(3).chain(x.iter().copied()));
        let pairs = pairs.chain(x.iter().copied().zip(x.iter().copied().skip(8)));
        // A smaller divisor may leave a subnormal remainder.
        let pairs: Vec<_> = pairs.filter(|(_, y)| y.abs() > 1e-30).collect();
        [1, 16]
            .into_iter()
            .for_each(|lanes| binary_case(BinaryOp::Fmod, dtype, &pairs, lanes).check());
    }
}

/// Otherwise a recomputed value would not equal itself.
#[test]
fn results_do_not_depend_on_the_lane_count() {
    for (level, dtype) in levels().flat_map(|level| DTYPES.map(|dtype| (level, dtype))) {
        let x = arguments(dtype, 1);
        for (op, _) in TOLERANCES {
            let expected = case(op, &x, 1).run(level);
            for &lanes in &LANES[1..] {
                let got = evaluate(op, &x, lanes, level);
                for ((x, got), expected) in got.into_iter().zip(expected[0].values()) {
                    let same = expected == got.into() || got.is_nan() && expected.as_f64().is_nan();
                    assert!(same, "{op}({x:e}) in {lanes} {dtype} at {level:?} gives {got:e}");
                }
            }
        }
    }
}
