//! Resampling. A ramp shows the coordinates, and a spike shows the kernel.

use gradfuse_ir::{Attribute, DType};
use gradfuse_passes::decompose;
use itertools::iproduct;

use crate::support::{
    Attributes, Case, Dims, apply, assert_close, assert_refused, cast, check_composite, count_ops,
    counting, floats, ints, list, random, values,
};

const COORDINATES: &str = "coordinate_transformation_mode";

fn resized(line: &[f64], options: Attributes) -> Vec<f64> {
    values(&apply("resize", &[floats(&[line.len()], line)], options)[0])
}

#[test]
fn each_transformation_has_its_coordinates() {
    let ramp = |coordinates: &str, length: (&str, Attribute)| {
        let options = [("mode", "linear".into()), (COORDINATES, coordinates.into()), length];
        resized(&[0., 1., 2., 3., 4.], &options)
    };
    for (coordinates, wanted) in [
        ("half_pixel", [0.5, 2.5]),
        ("pytorch_half_pixel", [0.5, 2.5]),
        ("half_pixel_symmetric", [1., 3.]),
        ("align_corners", [0., 4.]),
        ("asymmetric", [0., 2.]),
        ("tf_half_pixel_for_nn", [1., 3.]),
    ] {
        assert_eq!(ramp(coordinates, ("scales", 0.5.into())), wanted, "{coordinates}");
    }
    for (coordinates, wanted) in
        [("half_pixel", 2.), ("pytorch_half_pixel", 0.), ("align_corners", 0.)]
    {
        assert_eq!(ramp(coordinates, ("sizes", list(&[1]))), [wanted], "{coordinates}");
    }
}

#[test]
fn a_crop_fills_what_lies_outside() {
    let options = [
        ("sizes", list(&[4])),
        ("mode", "linear".into()),
        (COORDINATES, "tf_crop_and_resize".into()),
        ("roi", vec![0.25, 1.375].into()),
        ("extrapolation_value", (-9.0).into()),
    ];
    assert_close(&resized(&[0., 1., 2., 3., 4.], &options), &[1., 2.5, 4., -9.], 1e-15);
}

#[test]
fn nearest_rounds_by_its_rule() {
    for (rule, wanted) in [
        ("round_prefer_floor", [0., 0., 0., 1., 1., 1., 1., 1.]),
        ("round_prefer_ceil", [0., 0., 1., 1., 1., 1., 1., 1.]),
        ("floor", [0., 0., 0., 0., 1., 1., 1., 1.]),
        ("ceil", [0., 1., 1., 1., 1., 1., 1., 1.]),
    ] {
        let options = [
            ("scales", 4.0.into()),
            (COORDINATES, "asymmetric".into()),
            ("nearest_mode", rule.into()),
        ];
        assert_eq!(resized(&[0., 1.], &options), wanted, "{rule}");
    }
}

/// With an open length, a fixed size hides the factor, and so takes the gather.
#[test]
fn a_whole_factor_repeats_only_where_the_gather_would() {
    let transformations = [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
    ];
    let rules = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
    let mut without_gather = 0;
    for (coordinates, rule, size) in iproduct!(transformations, rules, [6, 9]) {
        let options = [
            ("sizes", list(&[size])),
            (COORDINATES, coordinates.into()),
            ("nearest_mode", rule.into()),
        ];
        let run = |dims| Case::composite(dims, "resize", &[counting(&[3])], &options).unwrap();
        let (fixed, open) = (run(Dims::Fixed), run(Dims::Open));
        assert_eq!(fixed.output(0), open.output(0), "{options:?}");
        without_gather += usize::from(count_ops(&decompose(&fixed.graph).unwrap(), "gather") == 0);
    }
    assert_eq!(without_gather, 17);
}

#[test]
fn a_scale_is_the_fraction_that_its_f32_stands_for() {
    for (scale, wanted) in [(0.7f32, 21), (1.0 / 3.0, 10), (0.699, 20), (2.1, 63)] {
        assert_eq!(resized(&[0.; 30], &[("scales", f64::from(scale).into())]).len(), wanted);
    }
}

#[test]
fn kernels_have_their_weights() {
    let halfway = |spike: &[f64], mode: &str, option| {
        resized(spike, &[("scales", 0.5.into()), ("mode", mode.into()), option])
    };
    let (inner, edge) = ([0., 0., 1., 0., 0., 0.], [1., 0., 0., 0., 0., 0.]);
    assert_eq!(halfway(&inner, "cubic", ("cubic_coeff_a", (-0.5).into())), [-0.0625, 0.5625, 0.]);
    assert_eq!(halfway(&edge, "cubic", ("exclude_outside", false.into())), [0.5, 0., 0.]);
    let excluded = halfway(&edge, "cubic", ("exclude_outside", true.into()));
    assert_close(&excluded, &[19. / 35., 0., 0.], 1e-15);
    assert_eq!(halfway(&inner, "linear", ("antialias", true.into())), [0.125, 0.375, 0.]);
}

#[test]
fn integers_round_and_saturate() {
    let bytes = |values: &[i64]| cast(&ints(&[values.len()], values), DType::U8);
    let options = [("scales", 2.0.into()), ("mode", "cubic".into())];
    assert_eq!(apply("resize", &[bytes(&[0, 255])], &options), [bytes(&[0, 58, 197, 255])]);
}

#[test]
fn a_policy_keeps_the_aspect_ratio() {
    for (policy, wanted) in [("stretch", [3, 3]), ("not_larger", [2, 3]), ("not_smaller", [3, 5])] {
        let options = [("sizes", list(&[3, 3])), ("keep_aspect_ratio_policy", policy.into())];
        assert_eq!(apply("resize", &[counting(&[4, 6])], &options)[0].shape(), wanted, "{policy}");
    }
}

#[test]
fn every_mode_has_gradients() {
    for (mode, antialias) in [("nearest", false), ("linear", true), ("cubic", false)] {
        let options = [
            ("scales", vec![0.6, 2.0].into()),
            ("axes", list(&[-1, 0])),
            ("mode", mode.into()),
            ("antialias", antialias.into()),
        ];
        check_composite("resize", &[random(&[3, 2, 5], 0)], &options);
    }
}

#[test]
fn bad_resizes_are_refused() {
    let (x, size) = ([counting(&[3])], || ("sizes", list(&[2])));
    for (options, word) in [
        (vec![], "exactly one of"),
        (vec![size(), ("scales", 2.0.into())], "exactly one of"),
        (vec![("scales", 0.0.into())], "a scale must"),
        (vec![("scales", f64::NAN.into())], "a scale must"),
        (vec![("sizes", list(&[2, 2]))], "a list of 1"),
        (vec![("sizes", list(&[-3]))], "negative"),
        (vec![size(), ("mode", "area".into())], "nearest, linear, cubic"),
        (vec![size(), ("antialias", true.into())], "`antialias`"),
    ] {
        assert_refused("resize", &x, &options, &[word]);
    }
    assert_refused("resize", &[counting(&[0])], &[size()], &["no values to resize"]);
}
