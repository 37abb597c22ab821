//! Contractions, matrix products and convolutions, against values worked out separately.

use gradfuse_ir::{Attribute, DType, Op, Slide, Tensor, Window};
use gradfuse_passes::widen;
use itertools::{Itertools, iproduct};

use crate::support::{
    Case, Dims, apply, assert_close, assert_fails, assert_refused, cast, check_composite,
    check_formula, counting, floats, ints, list, random, values,
};

#[test]
fn a_contraction_pairs_axes_by_their_letters() {
    let case = Case::new(&[counting(&[2, 3]), counting(&[3, 2])], |x| {
        let formulas = ["mk,kn->nm", "mk,km->m", "mk,km->"];
        formulas.map(|formula| x[0].contract(x[1], formula.parse().unwrap())).into()
    });
    assert_eq!(case.output(0), [22.0, 49.0, 28.0, 64.0]);
    assert_eq!([case.output(1), case.output(2)], [vec![22.0, 64.0], vec![86.0]]);
    check_formula(&[random(&[2, 3, 4], 0), random(&[4, 5, 2], 1)], |x| {
        vec![x[0].contract(x[1], "bmk,knb->nbm".parse().unwrap()).tanh()]
    });
}

#[test]
fn a_contraction_rounds_its_factors_but_not_its_sum() {
    let case = Case::new(&[cast(&floats(&[2], &[2048.0, 2.0]), DType::F16)], |x| {
        let factor = (x[0] + 1.0).pad_axis(0, Window::contiguous(1, x[0].count(&[0]) + 1), 1.0);
        vec![factor.contract(factor, "k,k->".parse().unwrap()).cast(DType::F32)]
    });
    let widened = case.with_graph(widen(&case.graph).unwrap());
    assert_eq!([case.output(0), widened.output(0)], [[1.0 + 2048.0 * 2048.0 + 9.0]; 2]);
    let graph = &widened.graph;
    let pad = graph.node_ids().find(|&id| matches!(graph.op(id), Op::Pad(_))).unwrap();
    assert_eq!(graph.node(pad).types[0].dtype, DType::F16);
}

#[test]
fn windows_unfold_and_add_up_again() {
    let slides = |length| vec![Slide { axis: 0, length, size: 2.into(), step: 2, dilation: 2 }];
    let case = Case::new(&[counting(&[6])], |x| {
        let windows = x[0].unfold(slides(x[0].count(&[0])));
        vec![windows, windows.overlap_add(slides(x[0].count(&[0])))]
    });
    let wanted = [floats(&[2, 2], &[1., 3., 3., 5.]), floats(&[6], &[1., 0., 6., 0., 5., 0.])];
    assert_eq!(case.run().unwrap(), wanted);
    check_formula(&[random(&[7, 2], 0)], |x| {
        let slides = slides(x[0].count(&[0]));
        vec![x[0].unfold(slides.clone()).sin().overlap_add(slides).tanh()]
    });
}

#[test]
fn matmul_follows_numpy() {
    let product = |a: &[usize], b: &[usize]| apply("matmul", &[counting(a), counting(b)], &[]);
    assert_eq!(product(&[2, 3], &[3, 2]), [floats(&[2, 2], &[22., 28., 49., 64.])]);
    assert_eq!(product(&[3], &[3]), [floats(&[], &[14.])]);
    assert_eq!(product(&[2], &[2, 2, 1]), [floats(&[2, 1], &[5., 11.])]);
    assert_eq!(product(&[2, 1, 2], &[2]), [floats(&[2, 1], &[5., 11.])]);
    let broadcast = floats(&[2, 3, 1, 1], &[5., 11., 17., 11., 25., 39.]);
    assert_eq!(product(&[2, 1, 1, 2], &[3, 2, 1]), [broadcast]);
    assert_eq!(product(&[2, 0], &[0, 1]), [floats(&[2, 1], &[0., 0.])]);
    let vector = ints(&[2], &[1 << 31, 3]);
    assert_eq!(apply("matmul", &[vector.clone(), vector], &[]), [ints(&[], &[(1 << 62) + 9])]);
    check_composite("matmul", &[random(&[2, 1, 3, 4], 0), random(&[3, 4, 2], 1)], &[]);

    assert_refused("matmul", &[counting(&[2, 3]), counting(&[4, 2])], &[], &["inner axes"]);
    assert_refused("matmul", &[counting(&[2, 1, 1]), counting(&[3, 1, 1])], &[], &["batch axes"]);
    assert_refused("matmul", &[counting(&[]), counting(&[2])], &[], &["vectors or matrices"]);
}

/// One line of samples, filtered by one line of taps.
fn filtered(name: &str, x: &[f64], taps: &[f64], options: &[(&str, Attribute)]) -> Vec<f64> {
    values(&apply(name, &[x, taps].map(|line| floats(&[1, 1, line.len()], line)), options)[0])
}

#[test]
fn auto_pad_puts_the_odd_element_where_it_says() {
    let conv = |auto_pad: &str, stride| {
        let options = [("auto_pad", auto_pad.into()), ("strides", list(&[stride]))];
        filtered("conv", &[1., 2., 3., 4., 5.], &[10., 1.], &options)
    };
    assert_eq!(conv("VALID", 1), [12., 23., 34., 45.]);
    assert_eq!(conv("SAME_UPPER", 1), [12., 23., 34., 45., 50.]);
    assert_eq!(conv("same_lower", 1), [1., 12., 23., 34., 45.]);
    assert_eq!(conv("SAME_LOWER", 2), [1., 23., 45.]);
    assert_eq!(conv("SAME_LOWER", 3), [12., 45.]);
    assert_eq!(conv("SAME_UPPER", 6), [12.]);
}

#[test]
fn output_lengths_are_plain_quotients() {
    let x = [random(&[1, 1, 9], 0), random(&[1, 1, 1], 1)];
    for (options, wanted) in [
        ([("strides", list(&[2])), ("pads", list(&[1, 2]))], "n9 / 2 + 2"),
        ([("strides", list(&[3])), ("auto_pad", "SAME_UPPER".into())], "(n9 + 2) / 3"),
    ] {
        let graph = Case::composite(Dims::Open, "conv", &x, &options).unwrap().graph;
        assert_eq!(graph.ty(graph.outputs().next().unwrap().1).shape[2].to_string(), wanted);
    }
}

fn grouped_options() -> [(&'static str, Attribute); 4] {
    [
        ("strides", list(&[2, 3])),
        ("dilations", list(&[2, 1])),
        ("pads", list(&[1, 0, 2, 1])),
        ("group", 2i64.into()),
    ]
}

#[test]
fn conv_is_the_sum_in_its_definition() {
    let operands = [random(&[2, 4, 5, 7], 0), random(&[6, 2, 2, 3], 1), random(&[6], 2)];
    let [x, w, bias] = operands.each_ref().map(values);
    let wanted = iproduct!(0..2, 0..6, 0..3usize, 0..2).map(|(n, m, row, column)| {
        let terms = iproduct!(0..2, 0..2, 0..3).filter_map(|(c, i, j)| {
            let row = (2 * row + 2 * i).checked_sub(1).filter(|&row| row < 5)?;
            let sample = x[((n * 4 + m / 3 * 2 + c) * 5 + row) * 7 + 3 * column + j];
            Some(sample * w[((m * 2 + c) * 2 + i) * 3 + j])
        });
        bias[m] + terms.sum::<f64>()
    });
    let y = apply("conv", &operands, &grouped_options()).remove(0);
    assert_eq!(y.shape(), [2, 6, 3, 2]);
    assert_close(&values(&y), &wanted.collect_vec(), 1e-14);
    check_composite("conv", &operands, &grouped_options());
}

#[test]
fn conv_transpose_is_the_adjoint_of_conv() {
    let dot = |a: &Tensor, b: &Tensor| values(a).iter().zip_eq(values(b)).map(|(a, b)| a * b).sum();
    let (x, w, y) = (random(&[2, 4, 5, 7], 0), random(&[6, 2, 2, 3], 1), random(&[2, 6, 3, 2], 2));
    let forward = apply("conv", &[x.clone(), w.clone()], &grouped_options()).remove(0);
    let options = [&grouped_options()[..], &[("output_padding", list(&[1, 2]))]].concat();
    let backward = apply("conv_transpose", &[y.clone(), w.clone()], &options).remove(0);
    assert_close(&[dot(&forward, &y)], &[dot(&x, &backward)], 1e-13);
    check_composite("conv_transpose", &[y, w, random(&[4], 3)], &options);
}

#[test]
fn conv_transpose_crops_or_extends_to_the_length_asked_for() {
    let spread = |option| {
        filtered("conv_transpose", &[1., 10.], &[1., 2., 3.], &[("strides", list(&[2])), option])
    };
    assert_eq!(spread(("pads", list(&[1, 0]))), [2., 13., 20., 30.]);
    assert_eq!(spread(("output_padding", list(&[1]))), [1., 2., 13., 20., 30., 0.]);
    assert_eq!(spread(("auto_pad", "SAME_UPPER".into())), [1., 2., 13., 20.]);
    assert_eq!(spread(("auto_pad", "SAME_LOWER".into())), [2., 13., 20., 30.]);
    assert_eq!(spread(("output_shape", list(&[2]))), [13., 20.]);
    assert_eq!(spread(("output_shape", list(&[7]))), [1., 2., 13., 20., 30., 0., 0.]);
}

#[test]
fn bad_convolutions_are_refused() {
    let (x, w) = (random(&[1, 4, 5], 0), random(&[6, 4, 3], 1));
    let refused = |options: &[_], words: &[&str]| {
        assert_refused("conv", &[x.clone(), w.clone()], options, words);
    };
    refused(&[("group", 2i64.into())], &["`group` (2) times the channels"]);
    refused(&[("group", 0i64.into())], &["`group` must be positive"]);
    refused(&[("strides", list(&[1, 1]))], &["`strides` must be a list of 1"]);
    refused(&[("dilations", list(&[0]))], &["`dilations` must lie between 1"]);
    refused(&[("dilations", list(&[3]))], &["axis 2", "room for a window"]);
    refused(&[("pads", list(&[-1, 0]))], &["`pads` must lie between 0"]);
    refused(&[("auto_pad", "SAME".into())], &["SAME_UPPER", "\"SAME\""]);
    refused(&[("auto_pad", "VALID".into()), ("pads", list(&[1, 1]))], &["`pads` cannot"]);
    assert_refused("conv", &[x.clone(), w.clone(), random(&[5], 2)], &[], &["bias", "channel"]);
    assert_refused("conv", &[x.clone(), random(&[6, 4], 1)], &[], &["the rank of"]);
    assert_refused("conv", &[random(&[1, 4], 0), w.clone()], &[], &["spatial axes"]);
    let vast = [("pads", list(&[1 << 48, 0]))];
    assert_fails(Case::composite(Dims::Fixed, "conv", &[x.clone(), w.clone()], &vast), &["limit"]);
    let odd = [x.clone(), random(&[3, 2, 3], 1)];
    assert_refused("conv", &odd, &[("group", 2i64.into())], &["2 groups must divide"]);
    assert_refused("conv_transpose", &[x, w], &[], &["channels", "first axis"]);

    let cropped = [random(&[1, 1, 2], 0), random(&[1, 1, 1], 1)];
    let case = Case::composite(Dims::Fixed, "conv_transpose", &cropped, &[("pads", list(&[2, 1]))]);
    assert_fails(case, &["negative"]);
}
