//! f32 functions on a GPU's special function units: `ex2`, `lg2` and `rcp`.
//!
//! They hold up under the worst errors that the PTX manual allows those instructions, which
//! `tests/tests/gpu/functions.rs` checks on the simulator.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, SQRT_2};

use gradfuse_ir::{Comparison, DType, Target};

use super::exp::LN_2_REST;
use super::log::{LEAST_NORMAL, log1p_near_zero};
use crate::emit::Value;

pub fn applies_to(x: Value) -> bool {
    matches!(x.code.target, Target::Cuda { .. }) && x.ty.dtype == DType::F32
}

/// `2^t (1 + r)`, where `x = t ln(2) + r`. Without `r`, the rounding of `t` would cost an ulp for
/// each unit of `x`. Subnormal results are 0.
pub fn exp(x: Value) -> Value {
    let t = x * LOG2_E;
    let r = t.mul_add(-LN_2_REST.single, t.mul_add(-LN_2, x));
    let power = each_lane("ex2.approx.ftz.f32", &[t]);
    corrected(power, r)
}

/// Near 1 the error of `lg2` is absolute, so the polynomial stays there.
pub fn log(x: Value) -> Value {
    let instruction =
        if x.code.keeps_subnormals.get() { "lg2.approx.f" } else { "lg2.approx.ftz.f" };
    let far = each_lane(instruction, &[x]);
    let is_near = x.compare(Comparison::Gt, FRAC_1_SQRT_2) & x.compare(Comparison::Lt, SQRT_2);
    is_near.select(log1p_near_zero(x - 1.0), far * LN_2)
}

/// Of an `x` that is at least 1. A step of Newton's method makes it exact for a power of two, so
/// that a sigmoid ends at 1 and never passes it.
pub fn reciprocal(x: Value) -> Value {
    let refined = |x| {
        let estimate = rough_reciprocal(x);
        corrected(estimate, (-x).mul_add(estimate, 1.0))
    };
    if !x.code.keeps_subnormals.get() {
        return refined(x);
    }
    // Only the last product underflows. Other results keep the bits that they have in any kernel.
    let is_huge = x.compare(Comparison::Gt, 1.0 / LEAST_NORMAL.single);
    let scale = x.like(1.0).unless(is_huge, 0.125);
    refined(x * scale) * scale
}

/// Within an ulp. Subnormal arguments and results count as 0.
pub fn rough_reciprocal(x: Value) -> Value {
    each_lane("rcp.approx.ftz.f", &[x])
}

/// Within 2 ulp for any operands.
pub fn rough_quotient<'a>(a: Value<'a>, b: Value<'a>) -> Value<'a> {
    each_lane(if a.code.keeps_subnormals.get() { "div.full" } else { "div.full.ftz" }, &[a, b])
}

/// `estimate * (1 + error)`. At an infinity or a zero that may be NaN, but the estimate is right.
fn corrected<'a>(estimate: Value<'a>, error: Value<'a>) -> Value<'a> {
    let result = estimate.mul_add(error, estimate);
    result.unless(result.is_nan(), estimate)
}

fn each_lane<'a>(instruction: &str, operands: &[Value<'a>]) -> Value<'a> {
    let (name, picks) =
        (format!("llvm.nvvm.{instruction}"), Vec::from_iter(0..operands[0].ty.lanes));
    let apply = |&lane| {
        let x = operands[0].lane(lane);
        let arguments = Vec::from_iter(operands.iter().map(|it| it.lane(lane).raw));
        // LLVM overloads this one alone on its type.
        let overloads = Vec::from_iter(instruction.starts_with("ex2").then(|| x.raw.get_type()));
        x.with_raw(
            x.code.intrinsic(&name, &overloads, &arguments).try_as_basic_value().unwrap_basic(),
        )
    };
    Value::shuffle(&picks.iter().map(apply).collect::<Vec<_>>(), &picks)
}
