//! Approximate instructions are as far off as the PTX manual allows, on both sides.

use crate::results;

/// The operand and the result of each thread. The operands go up from `first` in small steps.
fn evaluate(instruction: &str, first: f32) -> Vec<(f64, f32)> {
    const STEP: u32 = 12345;
    let bits = first.to_bits();
    let body = format!("mad.lo.u32 %r1, %thread, {STEP}, {bits}; {instruction} %r0, %r1;");
    let got = results(64, &body);
    assert_eq!(got, results(64, &body), "{instruction}");
    let operands = (0..).map(|thread| f32::from_bits(bits + thread * STEP).into());
    operands.zip(got.into_iter().map(f32::from_bits)).collect()
}

#[test]
fn bounds_in_ulps_are_reached() {
    for (instruction, first, exact, bound) in [
        ("ex2.approx.ftz.f32", 3.3, f64::exp2 as fn(f64) -> f64, 2),
        ("ex2.approx.f32", -130.0, f64::exp2, 2),
        ("rcp.approx.ftz.f32", -7.0, f64::recip, 1),
    ] {
        let steps = |&(x, got): &(f64, f32)| {
            i64::from(got.to_bits()) - i64::from((exact(x) as f32).to_bits())
        };
        let mut errors: Vec<_> = evaluate(instruction, first).iter().map(steps).collect();
        errors.sort_unstable();
        errors.dedup();
        assert_eq!(errors, [-bound, bound], "{instruction}");
    }
}

#[test]
fn the_error_of_lg2_is_absolute_near_1_and_relative_elsewhere() {
    for (first, is_absolute) in [(1.0, true), (1e-20, false)] {
        let share = |&(x, got): &(f64, f32)| {
            let unit = if is_absolute { 1.0 } else { x.log2().abs() };
            (f64::from(got) - x.log2()) / (unit * 2f64.powi(-22))
        };
        let errors: Vec<_> = evaluate("lg2.approx.ftz.f32", first).iter().map(share).collect();
        assert!(errors.iter().all(|it| (0.5..=1.0).contains(&it.abs())), "{errors:?}");
        assert!(errors.iter().any(|&it| it > 0.9) && errors.iter().any(|&it| it < -0.9));
    }
}
