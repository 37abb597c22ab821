//! Activations, reductions and the softmax family.

use gradfuse_ir::Attribute;
use itertools::{Itertools, iproduct};

use crate::support::{
    Case, Dims, apply, assert_close, assert_refused, check_composite, counting, floats, ints, list,
    positive, random, values,
};

const INF: f64 = f64::INFINITY;

#[test]
fn activations_have_their_known_values() {
    let x = [floats(&[2], &[1.0, -2.0])];
    for (name, wanted) in [
        ("relu", [1.0, 0.0]),
        ("silu", [0.731058579, -0.238405844]),
        ("gelu", [0.841344746, -0.045500264]),
        ("gelu_tanh", [0.841191991, -0.045402306]),
        ("softplus", [1.313261688, 0.126928011]),
    ] {
        assert_close(&values(&apply(name, &x, &[])[0]), &wanted, 1e-8);
        check_composite(name, &[random(&[2, 3], 0)], &[]);
        let far = Case::composite(Dims::Open, name, &[floats(&[2], &[1e120, -1e120])], &[]);
        assert_eq!(far.unwrap().gradient("x0"), [1.0, 0.0], "{name}");
    }
    assert_eq!(values(&apply("rsqrt", &[floats(&[], &[4.0])], &[])[0]), [0.5]);
    check_composite("rsqrt", &[positive(&[3], 0)], &[]);
}

#[test]
fn gradients_at_zero() {
    for (name, wanted) in [("relu", 0.0), ("softplus", 0.5), ("stop_gradient", 0.0)] {
        let case = Case::composite(Dims::Open, name, &[floats(&[], &[0.0])], &[]).unwrap();
        assert_eq!(case.gradient("x0"), [wanted], "{name}");
    }
}

#[test]
fn reductions() {
    let x = [floats(&[2, 2], &[1.0, 3.0, 2.0, 0.0])];
    let log_sum = |a: f64, b: f64| (a.exp() + b.exp()).ln();
    for (name, wanted) in [
        ("sum", [4.0, 2.0]),
        ("mean", [2.0, 1.0]),
        ("amax", [3.0, 2.0]),
        ("amin", [1.0, 0.0]),
        ("logsumexp", [log_sum(1.0, 3.0), log_sum(2.0, 0.0)]),
    ] {
        let last = [("axes", Attribute::from(-1i64))];
        assert_close(&values(&apply(name, &x, &last)[0]), &wanted, 1e-14);
        assert_eq!(apply(name, &x, &[])[0].shape(), [0; 0]);
        assert_eq!(apply(name, &x, &[("keep_dims", true.into())])[0].shape(), [1, 1]);
        for (axes, keep) in iproduct!([vec![1i64], vec![-1, 0]], [false, true]) {
            let options = [("axes", axes.into()), ("keep_dims", keep.into())];
            check_composite(name, &[random(&[2, 3, 4], 0)], &options);
        }
    }
}

#[test]
fn argmax_takes_the_first_peak_or_nan() {
    let x = [floats(&[2, 3], &[1.0, 5.0, 5.0, 9.0, 0.0, f64::NAN])];
    assert_eq!(apply("argmax", &x, &[]), [ints(&[2], &[1, 2])]);
    let options = [("axis", 0i64.into()), ("keep_dims", true.into())];
    assert_eq!(apply("argmax", &x, &options), [ints(&[1, 3], &[1, 0, 1])]);
    assert_refused("argmax", &[random(&[0], 0)], &[], &["empty"]);
}

#[test]
fn softmax_is_exact_beside_large_scores() {
    let x = [floats(&[3], &[1e15, 1e15 + 1.0, -INF])];
    let wanted = [1.0 / (1.0 + 1f64.exp()), 1.0 / (1.0 + (-1f64).exp()), 0.0];
    assert_close(&values(&apply("softmax", &x, &[])[0]), &wanted, 1e-14);
    assert_close(&values(&apply("log_softmax", &x, &[])[0]), &wanted.map(f64::ln), 1e-14);
    for (name, axis) in iproduct!(["softmax", "log_softmax"], [0i64, -1]) {
        check_composite(name, &[random(&[2, 3], 0)], &[("axis", axis.into())]);
    }
}

#[test]
fn logaddexp_is_smooth_where_its_operands_tie() {
    check_composite("logaddexp", &[random(&[2, 3], 0), random(&[3], 1)], &[]);
    check_composite("logaddexp", &[random(&[3], 0), random(&[3], 0)], &[]);
}

#[test]
fn infinite_operands_give_no_nan() {
    let pairs = [[-INF, -INF], [-INF, 2.0], [2.0, -INF]];
    let operands = [0, 1].map(|side| floats(&[3], &pairs.map(|pair| pair[side])));
    let case = Case::composite(Dims::Open, "logaddexp", &operands, &[]).unwrap();
    assert_eq!(case.output(0), [-INF, 2.0, 2.0]);
    assert_eq!([case.gradient("x0"), case.gradient("x1")], [[0.0, 0.0, 1.0], [0.0, 1.0, 0.0]]);

    let rows = [floats(&[3, 2], &pairs.into_iter().flatten().collect_vec())];
    let case = Case::composite(Dims::Open, "logsumexp", &rows, &[("axes", 1i64.into())]).unwrap();
    assert_eq!(case.output(0), [-INF, 2.0, 2.0]);
    assert_eq!(case.gradient("x0"), [0.0, 0.0, 0.0, 1.0, 1.0, 0.0]);

    let operands = [floats(&[3], &[INF, INF, -INF]), floats(&[3], &[INF, 800.0, INF])];
    assert_eq!(values(&apply("logaddexp", &operands, &[])[0]), [INF; 3]);
}

#[test]
fn ties_give_the_first_position_or_the_last() {
    let x = [ints(&[5], &[3, 1, 3, 1, 2])];
    for (name, last, wanted) in [("argmax", true, 2), ("argmin", false, 1), ("argmin", true, 3)] {
        assert_eq!(apply(name, &x, &[("last", last.into())]), [ints(&[], &[wanted])], "{name}");
    }
}

#[test]
fn a_product_has_a_gradient_at_zeros() {
    let (x, rows) = ([floats(&[2, 3], &[2., 0., 5., 0., 0., 7.])], [("axes", 1i64.into())]);
    let case = Case::composite(Dims::Open, "prod", &x, &rows).unwrap();
    assert_eq!(case.gradient("x0"), [0., 10., 0., 0., 0., 0.]);
    let options = [("axes", list(&[2, 0])), ("keep_dims", true.into())];
    assert_eq!(
        apply("prod", &[counting(&[2, 2, 2])], &options),
        [floats(&[1, 2, 1], &[60., 672.])]
    );
    assert_eq!(apply("prod", &[ints(&[0], &[])], &[]), [ints(&[], &[1])]);
    check_composite("prod", &[random(&[2, 3, 2], 0)], &options);
}

#[test]
fn roundings_and_signs() {
    let x = [floats(&[7], &[-2.5, -0.5, 0.49999999999999994, 0.5, 1.5, 2.6, 4503599627370497.0])];
    for (name, wanted) in [
        ("round", [-2., -0., 0., 0., 2., 3., 4503599627370497.0]),
        ("ceil", [-2., -0., 1., 1., 2., 3., 4503599627370497.0]),
        ("sign", [-1., -1., 1., 1., 1., 1., 1.]),
    ] {
        assert_eq!(apply(name, &x, &[]), [floats(&[7], &wanted)], "{name}");
        let at_zero = Case::composite(Dims::Open, name, &[floats(&[2], &[0.0, 0.3])], &[]);
        assert_eq!(at_zero.unwrap().gradient("x0"), [0.0; 2], "{name}");
    }
}

#[test]
fn mod_takes_the_sign_of_the_divisor() {
    let x = [ints(&[6], &[7, -7, 7, -7, -6, 5]), ints(&[6], &[3, 3, -3, -3, 3, 0])];
    assert_eq!(apply("mod", &x, &[]), [ints(&[6], &[1, 2, -2, -1, 0, 0])]);
    let x = [floats(&[2], &[-7.5, 7.25]), floats(&[], &[2.0])];
    assert_eq!(values(&apply("mod", &x, &[])[0]), [0.5, 1.25]);
    check_composite("mod", &x, &[]);
}
