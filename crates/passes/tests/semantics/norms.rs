//! The five norms, against their formula written out over groups of elements.

use gradfuse_ir::{DType, Tensor};
use itertools::{Itertools, iproduct};

use crate::support::{
    Attributes, Case, Dims, apply, assert_close, assert_refused, cast, check_composite, floats,
    positive, random, values,
};

const EPSILON: f64 = 0.01;
const SHAPE: [usize; 3] = [2, 4, 6];

type Position = [usize; 3];

fn positions() -> impl Iterator<Item = Position> {
    iproduct!(0..SHAPE[0], 0..SHAPE[1], 0..SHAPE[2]).map(Position::from)
}

/// The mean and the biased variance of the elements of `x` that `belongs` picks.
fn moments(x: &Tensor, centre: bool, belongs: impl Fn(Position) -> bool) -> (f64, f64) {
    let members = positions().zip(values(x)).filter(|&(at, _)| belongs(at)).collect_vec();
    let average = |term: &dyn Fn(f64) -> f64| {
        members.iter().map(|&(_, x)| term(x)).sum::<f64>() / members.len() as f64
    };
    let mean = if centre { average(&|x| x) } else { 0.0 };
    (mean, average(&|x| (x - mean).powi(2)))
}

/// Checks values and gradients. Elements with one `group` share their statistics, and the scale
/// and the bias run along `axis`.
fn check_norm(name: &str, options: Attributes, axis: usize, group: impl Fn(Position) -> Position) {
    let x = [random(&SHAPE, 0), random(&[SHAPE[axis]], 1), random(&[SHAPE[axis]], 2)];
    let options = [options, &[("epsilon", EPSILON.into())]].concat();
    for given in 1..=3 {
        let wanted = positions().zip(values(&x[0])).map(|(at, element)| {
            let (mean, variance) = moments(&x[0], name != "rms_norm", |to| group(to) == group(at));
            let scale = if given > 1 { values(&x[1])[at[axis]] } else { 1.0 };
            let bias = if given > 2 { values(&x[2])[at[axis]] } else { 0.0 };
            (element - mean) / (variance + EPSILON).sqrt() * scale + bias
        });
        let got = values(&apply(name, &x[..given], &options)[0]);
        assert_close(&got, &wanted.collect_vec(), 1e-13);
    }
    check_composite(name, &x, &options);

    for empty in [[0, 4, 6], if axis == 1 { [2, 4, 0] } else { [2, 0, 6] }] {
        let x = [random(&empty, 0), x[1].clone(), x[2].clone()];
        let case = Case::composite(Dims::Open, name, &x, &options).unwrap();
        assert_eq!(case.run().unwrap()[0].shape(), empty);
        assert_eq!([case.gradient("x1"), case.gradient("x2")].concat(), vec![0.0; 2 * SHAPE[axis]]);
    }
}

#[test]
fn layer_and_rms_norm() {
    for name in ["layer_norm", "rms_norm"] {
        check_norm(name, &[], 2, |[n, c, _]| [n, c, 0]);
        check_norm(name, &[("axis", 1i64.into())], 2, |[n, ..]| [n, 0, 0]);
    }
}

#[test]
fn norms_over_channels_first_and_last() {
    for axis in [1, 2] {
        let layout = ("channels_last", (axis == 2).into());
        let training = [layout.clone(), ("training", true.into())];
        check_norm("batch_norm", &training, axis, |at| [0, at[axis], 0]);
        let groups = [layout.clone(), ("groups", 2i64.into())];
        check_norm("group_norm", &groups, axis, |at| [at[0], 2 * at[axis] / SHAPE[axis], 0]);
        check_norm("instance_norm", &[layout], axis, |at| [at[0], at[axis], 0]);
    }
}

#[test]
fn layer_norm_gives_its_statistics() {
    let x = [floats(&[2, 2], &[1.0, 5.0, 0.0, 1.0])];
    let options = [("statistics", true.into()), ("epsilon", 0.0.into())];
    let wanted = [floats(&[2, 1], &[3.0, 0.5]), floats(&[2, 1], &[0.5, 2.0])];
    assert_eq!(apply("layer_norm", &x, &options)[1..], wanted);
    check_composite("layer_norm", &[random(&[2, 5], 0)], &options);
}

/// The data, the scale, the bias, the running mean and the running variance.
fn batch_norm_operands(shape: &[usize]) -> [Tensor; 5] {
    [random(shape, 0), random(&[4], 1), random(&[4], 2), random(&[4], 3), positive(&[4], 4)]
}

#[test]
fn training_updates_the_running_statistics() {
    let x = batch_norm_operands(&SHAPE);
    for (unbiased, correction) in [(false, 1.0), (true, 12.0 / 11.0)] {
        let options =
            [("training", true.into()), ("momentum", 0.75.into()), ("unbiased", unbiased.into())];
        let got = apply("batch_norm", &x, &options);
        for channel in 0..4 {
            let (mean, variance) = moments(&x[0], true, |at| at[1] == channel);
            let blend = |old: &Tensor, new: f64| 0.75 * values(old)[channel] + 0.25 * new;
            let wanted = [blend(&x[3], mean), blend(&x[4], variance * correction)];
            assert_close(&[1, 2].map(|at| values(&got[at])[channel]), &wanted, 1e-14);
        }
        check_composite("batch_norm", &x, &options);
        assert_eq!(apply("batch_norm", &batch_norm_operands(&[0, 4, 6]), &options)[1..], x[3..]);
    }
}

#[test]
fn frozen_batch_norm_uses_the_running_statistics() {
    let x = batch_norm_operands(&SHAPE);
    let wanted = positions().zip(values(&x[0])).map(|([_, channel, _], element)| {
        let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|at| values(&x[at])[channel]);
        (element - mean) / (variance + 1e-5).sqrt() * scale + bias
    });
    assert_close(&values(&apply("batch_norm", &x, &[])[0]), &wanted.collect_vec(), 1e-14);
    check_composite("batch_norm", &x, &[]);
}

#[test]
fn a_large_mean_does_not_cancel_the_variance() {
    // The squares overflow f16, and f32 cannot tell their mean from the square of the mean.
    for (dtype, mean, spread) in [(DType::F16, 6e4, 32.0), (DType::F32, 1e6, 1.0)] {
        let x = cast(&floats(&[2], &[mean - spread, mean + spread]), dtype);
        let scale = cast(&floats(&[2], &[2.0, 3.0]), DType::F32);
        let got = apply("layer_norm", &[x, scale], &[("epsilon", 0.0.into())]);
        assert_eq!(got, [cast(&floats(&[2], &[-2.0, 3.0]), dtype)]);
    }
}

#[test]
fn bad_norms_are_refused() {
    let x = [random(&SHAPE, 0), random(&[3], 1)];
    assert_refused("group_norm", &x[..1], &[("groups", 3i64.into())], &["3 groups", "divide"]);
    assert_refused("group_norm", &x[..1], &[("groups", 0i64.into())], &["positive"]);
    assert_refused("instance_norm", &x, &[], &["scale", "each channel"]);
    assert_refused("layer_norm", &x, &[], &["scale", "broadcast"]);
    assert_refused("rms_norm", &x[..1], &[("epsilon", (-1.0).into())], &["epsilon"]);
    assert_refused("batch_norm", &x[..1], &[], &["mean and variance"]);
}
