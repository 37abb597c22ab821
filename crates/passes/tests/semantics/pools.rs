//! Maximum and average pools.

use gradfuse_ir::{Attribute, DType};

use crate::support::{
    Case, Dims, apply, assert_refused, cast, check_composite, counting, floats, ints, list, random,
    values,
};

/// Pools the line 1, 2, .., `length`.
fn pooled(name: &str, length: usize, size: i64, options: &[(&str, Attribute)]) -> Vec<f64> {
    let options = [&[("kernel_shape", list(&[size])), ("strides", list(&[2]))], options].concat();
    values(&apply(name, &[counting(&[1, 1, length])], &options)[0])
}

#[test]
fn ceil_mode_keeps_a_window_unless_it_begins_in_the_padding() {
    let ceil = || ("ceil_mode", true.into());
    assert_eq!(pooled("max_pool", 5, 2, &[]), [2., 4.]);
    assert_eq!(pooled("max_pool", 5, 2, &[ceil()]), [2., 4., 5.]);
    assert_eq!(pooled("max_pool", 4, 1, &[ceil()]), [1., 3.]);
    assert_eq!(pooled("max_pool", 5, 2, &[ceil(), ("pads", list(&[1, 1]))]), [1., 3., 5.]);
    assert_eq!(pooled("max_pool", 6, 2, &[ceil(), ("dilations", list(&[2]))]), [3., 5., 5.]);
}

#[test]
fn an_average_counts_the_padding_only_if_asked_and_the_overhang_never() {
    let options = [("pads", list(&[1, 1])), ("ceil_mode", true.into())];
    assert_eq!(pooled("average_pool", 4, 3, &options), [1.5, 3., 4.]);
    let with_pads = [&options[..], &[("count_include_pad", true.into())]].concat();
    assert_eq!(pooled("average_pool", 4, 3, &with_pads), [1., 3., 2.]);
    let same = [("auto_pad", "SAME_UPPER".into()), ("count_include_pad", true.into())];
    assert_eq!(pooled("average_pool", 3, 2, &same), [1.5, 1.5]);
}

#[test]
fn padding_never_wins_a_maximum() {
    let x = cast(&ints(&[1, 1, 2], &[-128, -7]), DType::I8);
    let options = [("kernel_shape", list(&[2])), ("pads", list(&[1, 1])), ("indices", true.into())];
    let wanted =
        [cast(&ints(&[1, 1, 3], &[-128, -7, -7]), DType::I8), ints(&[1, 1, 3], &[0, 1, 1])];
    assert_eq!(apply("max_pool", &[x], &options), wanted);
}

#[test]
fn the_first_maximum_has_the_index_and_the_gradient() {
    let x = [floats(&[1, 2, 2, 3], &[0., 7., 1., 7., 7., 9., 1., 2., 3., 4., 4., 0.])];
    let options = |order: i64| {
        [("kernel_shape", list(&[2, 2])), ("indices", true.into()), ("storage_order", order.into())]
    };
    let indices = |order| values(&apply("max_pool", &x, &options(order))[1]);
    assert_eq!([indices(0), indices(1)], [[1., 5., 9., 10.], [2., 5., 7., 9.]]);
    let case = Case::composite(Dims::Open, "max_pool", &x, &options(0)).unwrap();
    assert_eq!(case.gradient("x0"), [0., 1., 0., 0., 0., 1., 0., 0., 0., 1., 1., 0.]);
    assert_refused("max_pool", &x, &options(2), &["`storage_order`"]);
}

#[test]
fn pools_have_gradients() {
    let options = [
        ("kernel_shape", list(&[3, 2])),
        ("strides", list(&[2, 1])),
        ("pads", list(&[1, 0, 1, 1])),
        ("ceil_mode", true.into()),
    ];
    for name in ["max_pool", "average_pool"] {
        check_composite(name, &[random(&[2, 1, 4, 3], 0)], &options);
        let x = [random(&[1, 1, 2], 0)];
        assert_refused(name, &x, &[], &["`kernel_shape` is missing"]);
        assert_refused(name, &x, &[("kernel_shape", list(&[0]))], &["at least 1 tap"]);
        assert_refused(name, &x, &[("kernel_shape", list(&[3]))], &["room for a window"]);
    }
}
