//! The odd functions that level off at 1: a polynomial near zero, and an exponential beyond.

use gradfuse_ir::{Comparison, DType};

use super::exp::{exp, one_plus_exp};
use super::{ByWidth, Coefficients, avx512, nvptx, over, polynomial};
use crate::emit::Value;

const TANH_NEAR: f64 = 0.625;

/// `(tanh(x) - x) / x³` as a polynomial in `x²`, up to [`TANH_NEAR`]: 4.1e-9 and 9.6e-18.
const TANH: Coefficients = ByWidth {
    single: &[-0.33333284, 0.13331491, -0.053743504, 0.020650605, -0.005717064],
    double: &[
        -0.33333333333332876,
        0.1333333333326492,
        -0.05396825393248364,
        0.02186948760198628,
        -0.008863221319478445,
        0.003591991572174171,
        -0.0014549704830037864,
        0.0005863525062259691,
        -0.00022863328573937355,
        7.721923020556961e-5,
        -1.6107571143111816e-5,
    ],
};

const ERF_NEAR: f64 = 1.0;

/// From here on, erf rounds to 1.
const ERF_FLAT: ByWidth<f64> = ByWidth { single: 4.0, double: 6.0 };

/// `(erf(x) - x) / x` as a polynomial in `x²`, up to [`ERF_NEAR`]: 4.0e-8 and 7.3e-18.
const ERF: Coefficients = ByWidth {
    single: &[0.12837912, -0.37612325, 0.1128018, -0.026711311, 0.004917552, -0.00056314265],
    double: &[
        0.12837916709551256,
        -0.3761263890318352,
        0.11283791670944185,
        -0.026866170643111496,
        0.005223977606118874,
        -0.0008548325929339276,
        0.00012055293577769708,
        -1.492471232074251e-5,
        1.6447131824192975e-6,
        -1.620631584345325e-7,
        1.3710989991719915e-8,
        -7.779487366817371e-10,
    ],
};

/// `log(1 - erf(x))` as a polynomial in `x - ERF_NEAR`, up to [`ERF_FLAT`]: 2.0e-8 and 1.1e-16.
const LOG_ERFC: Coefficients = ByWidth {
    single: &[-1.8496057, -2.6389563, -0.8432516, -0.040940695, 0.008916392, -0.0011049217],
    double: &[
        -1.849605509933249,
        -2.6389675142345688,
        -0.8431072563701376,
        -0.04156109781209562,
        0.010033823020007425,
        -0.0019778883244889614,
        0.0002372671256036133,
        2.6423786413193874e-5,
        -2.742953857924755e-5,
        9.96982623565734e-6,
        -2.411865256052027e-6,
        3.9580931593490875e-7,
        -3.6333621693257704e-8,
        -1.7163690504864652e-10,
        4.330107703399751e-10,
        -3.359188033894135e-11,
    ],
};

/// The fourth root of `1 - erf(x)` over the same range, for f32: 2.7e-8.
const ROOT_ERFC: &[f64] = &[
    0.62976956,
    -0.4154883,
    0.0043659443,
    0.050584253,
    -0.0031533025,
    -0.006253113,
    0.0018602906,
    -0.00016328787,
];

pub fn tanh(x: Value) -> Value {
    let (size, square) = (x.abs(), x * x);
    let near = (size * square).mul_add(polynomial(square, TANH.of(x)), size);
    let far = x.like(1.0) - over(2.0, one_plus_exp(size, 2.0));
    join(x, TANH_NEAR, near, far)
}

pub fn erf(x: Value) -> Value {
    if avx512::applies_to(x) {
        return avx512::erf(x);
    }
    let size = x.abs();
    let near = size.mul_add(polynomial(x * x, ERF.of(x)), size);
    let beyond = size.at_most(ERF_FLAT.of(x)) - ERF_NEAR;
    // Two squarings take half as long as an exponential, unless the hardware has one.
    let far = if x.ty.dtype == DType::F32 && !nvptx::applies_to(x) {
        let root = polynomial(beyond, &ROOT_ERFC[1..]).mul_add(beyond, ROOT_ERFC[0]);
        let square = root * root;
        (-square).mul_add(square, 1.0)
    } else {
        x.like(1.0) - exp(polynomial(beyond, LOG_ERFC.of(x)))
    };
    join(x, ERF_NEAR, near, far)
}

/// `near` if `|x|` is below `border` and otherwise `far`, with the sign of `x`.
fn join<'a>(x: Value<'a>, border: f64, near: Value<'a>, far: Value<'a>) -> Value<'a> {
    let size = x.abs().compare(Comparison::Lt, border).select(near, far);
    size.intrinsic("llvm.copysign", &[x.raw])
}
