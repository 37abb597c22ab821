//! The f32 functions that use `ex2`, `lg2` and `rcp`, to which the simulator gives their worst errors.
//! `--nocapture` prints the figures of docs/gpu.md.

use gradfuse::{DType, Stage, Target, Tensor, Tensors};
use gradfuse_ir::UnaryOp;
use gradfuse_passes::lower;
use gradfuse_runtime::cuda::{Gpu, Program};
use gradfuse_tests::Case;
use itertools::Itertools;

const TARGET: Target = Target::Cuda { sm: 80 };

/// The largest error, in units of the last place.
const BOUNDS: [(UnaryOp, f64); 6] = [
    (UnaryOp::Exp, 5.0),
    (UnaryOp::Log, 7.0),
    (UnaryOp::Log1p, 7.5),
    (UnaryOp::Sigmoid, 7.0),
    (UnaryOp::Tanh, 3.0),
    (UnaryOp::Erf, 2.0),
];

/// A subnormal literal makes its kernel keep subnormals, and this one changes no `x` above it.
const KEEPING: &str = "select(x == 1e-44, 0, x)";

/// `op` of `argument`, which is an expression of `x`.
fn evaluate(op: UnaryOp, argument: &str, x: &[f32]) -> Vec<f32> {
    let text = format!("gradfuse 1\ninput x: f32[N]\noutput y = {op}({argument})\n");
    let model = Case::new(&text).forward().unwrap();
    let ptx = model.emit(Stage::Ptx, Some(TARGET)).unwrap();
    assert!(ptx.contains(".approx") && !ptx.contains("div.rn"), "{ptx}");
    let plan = lower(model.graph(), TARGET).unwrap().plan;
    let program = Program::load(plan, &ptx, Gpu::simulated().unwrap()).unwrap();
    let inputs = Tensors::from_iter([(
        "x".into(),
        Tensor::from_values(DType::F32, &[x.len()], x.iter().map(|&it| f64::from(it))).unwrap(),
    )]);
    program.run(&inputs).unwrap()["y"].values().map(|it| it.as_f64() as f32).collect()
}

fn exact(op: UnaryOp, x: f32) -> f64 {
    op.evaluate(f64::from(x).into(), DType::F64).as_f64()
}

fn error_in_ulps(got: f32, exact: f64) -> f64 {
    if got.is_infinite() && got == exact as f32 || got.is_nan() && exact.is_nan() {
        return 0.0;
    }
    let binade = exact.abs().max(f32::MIN_POSITIVE.into()).log2().floor().exp2();
    ((f64::from(got) - exact) / binade / f64::from(f32::EPSILON)).abs()
}

/// Of both signs: all normal magnitudes, the range of `exp`, small numbers, and the surroundings of 1.
fn arguments() -> Vec<f32> {
    let of_share = |n: i32| {
        let share = (f64::from(n) * std::f64::consts::GOLDEN_RATIO).fract();
        let near_1 = 1.0 + 1e-7f64.powf(share) * if n % 2 == 0 { 1.0 } else { -1.0 };
        [(share * 254.0 - 126.0).exp2(), share * 105.0, share * 6.5, near_1]
    };
    (1..20_000).flat_map(of_share).flat_map(|x| [x as f32, -x as f32]).collect()
}

#[test]
fn errors_stay_within_their_bounds() {
    let x = arguments();
    let worst = BOUNDS.map(|(op, bound)| {
        let results = x.iter().zip(evaluate(op, "x", &x)).map(|(&x, got)| (x, got, exact(op, x)));
        let normal =
            results.filter(|it| it.2.is_nan() || it.2.abs() > (2.0 * f32::MIN_POSITIVE).into());
        let errors = normal.map(|(x, got, exact)| (error_in_ulps(got, exact), x));
        let (error, x) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        println!("{op}: {error:.2} ulp at {x:e}");
        (op, error <= bound)
    });
    assert!(worst.iter().all(|it| it.1), "{worst:?}");
}

#[test]
fn special_values_are_exact() {
    let x = [0.0, 1.0, 1e4, 1e30, f32::MAX, f32::INFINITY, f32::NAN].map(|x| [x, -x]).concat();
    for ((op, _), argument) in BOUNDS.into_iter().cartesian_product(["x", KEEPING]) {
        for (&x, got) in x.iter().zip(evaluate(op, argument, &x)) {
            let exact = exact(op, x) as f32;
            let is_special = !exact.is_finite() || [0.0, 0.5, 1.0].contains(&exact.abs());
            let is_same = got == exact || got.is_nan() && exact.is_nan();
            assert!(is_same || !is_special, "{op}({x:e}) gives {got:e}");
        }
    }
}

/// Otherwise a value that another kernel recomputes would not equal itself.
#[test]
fn keeping_subnormals_changes_no_normal_result() {
    let x = arguments();
    for (op, _) in BOUNDS {
        let [plain, keeping] = ["x", KEEPING].map(|argument| evaluate(op, argument, &x));
        for ((x, plain), keeping) in x.iter().zip(plain).zip(keeping) {
            let is_tiny = plain.abs() < 4.0 * f32::MIN_POSITIVE;
            assert!(is_tiny || plain.to_bits() == keeping.to_bits(), "{op}({x:e})");
        }
    }
}

#[test]
fn subnormals_count_where_they_are_kept() {
    use UnaryOp::{Exp, Log, Sigmoid};
    for (op, x) in [(Exp, -95.0), (Log, 1e-40), (Log, -1e-40), (Sigmoid, -88.5)] {
        let got = evaluate(op, KEEPING, &[x])[0];
        assert!(error_in_ulps(got, exact(op, x)) <= 7.0, "{op}({x:e}) gives {got:e}");
    }
}
