//! CTC, against the enumeration of paths and a closed form.

use gradfuse_ir::{DType, Op, Tensor};
use itertools::{Itertools, iproduct};

use crate::scans::stacked_types;
use crate::support::{
    Attributes, Case, Dims, all_ops, apply, assert_close, assert_refused, cast, check_composite,
    count_ops, floats, ints, random, values,
};

const INF: f64 = f64::INFINITY;

/// The four operands, with the labels padded by -100.
fn batch(scores: Tensor, frames: &[i64], labels: &[&[i64]]) -> [Tensor; 4] {
    let (samples, room) = (frames.len(), labels.iter().map(|row| row.len()).max().unwrap_or(0));
    let padded = labels.iter().flat_map(|row| row.iter().copied().pad_using(room, |_| -100));
    let lengths = labels.iter().map(|row| row.len() as i64).collect_vec();
    let labels = ints(&[samples, room], &padded.collect_vec());
    [scores, labels, ints(&[samples], frames), ints(&[samples], &lengths)]
}

fn ragged() -> [Tensor; 4] {
    batch(random(&[3, 5, 4], 0), &[5, 3, 2], &[&[1, 1], &[2], &[]])
}

fn loss(x: &[Tensor], options: Attributes) -> Vec<f64> {
    values(&apply("ctc_loss", x, options)[0])
}

fn case(x: &[Tensor], options: Attributes) -> Case {
    Case::composite(Dims::Open, "ctc_loss", x, options).unwrap()
}

fn edited(x: &Tensor, edit: impl FnOnce(&mut [f64])) -> Tensor {
    let mut elements = values(x);
    edit(&mut elements);
    floats(x.shape(), &elements)
}

/// Sums the probability of every path through `scores` that spells `labels`.
fn enumerated(scores: &[f64], classes: usize, labels: &[i64], blank: i64) -> f64 {
    let frames = scores.chunks(classes).map(|frame| {
        let total: f64 = frame.iter().map(|score| score.exp()).sum();
        (0i64..).zip(frame).map(|(class, score)| (class, score.exp() / total)).collect_vec()
    });
    let spelling = frames.multi_cartesian_product().filter(|path| {
        let classes = path.iter().map(|&(class, _)| class);
        classes.dedup().filter(|&class| class != blank).eq(labels.iter().copied())
    });
    -spelling.map(|path| path.iter().map(|(_, p)| p).product::<f64>()).sum::<f64>().ln()
}

#[test]
fn equals_the_sum_over_paths_for_any_blank() {
    for (blank, [a, b]) in [(0i64, [1, 2]), (1, [0, 2]), (-1, [0, 1]), (-3, [2, 1])] {
        let spellings: [&[i64]; 6] = [&[], &[a], &[a, a], &[a, b], &[b, a, b], &[a, a, b]];
        let (frames, labels): (Vec<_>, Vec<_>) = iproduct!(0..=5i64, spellings).unzip();
        let scores = random(&[frames.len(), 5, 3], 1);
        let wanted = values(&scores)
            .chunks(15)
            .zip(&frames)
            .zip(&labels)
            .map(|((scores, &frames), labels)| {
                enumerated(&scores[..3 * frames as usize], 3, labels, blank.rem_euclid(3))
            })
            .collect_vec();
        let got = loss(&batch(scores, &frames, &labels), &[("blank", blank.into())]);
        assert_close(&got, &wanted, 1e-12);
    }
}

#[test]
fn zero_scores_have_a_closed_form_that_f32_meets() {
    let (frames, classes) = (600, 4);
    let labels = (0..40).map(|at| 1 + at / 2 % 3).collect_vec();
    let repeats = labels.iter().tuple_windows().filter(|(a, b)| a == b).count();
    let (n, k) = (frames + labels.len() - repeats, 2 * labels.len());
    let log_binomial: f64 = (0..k).map(|i| ((n - i) as f64 / (i + 1) as f64).ln()).sum();
    let wanted = frames as f64 * (classes as f64).ln() - log_binomial;
    let zeros = floats(&[1, frames, classes], &vec![0.0; frames * classes]);
    for (dtype, tolerance) in [(DType::F64, 1e-12), (DType::F32, 1e-5)] {
        let x = batch(cast(&zeros, dtype), &[frames as i64], &[&labels]);
        assert_close(&case(&x, &[]).output(0), &[wanted], tolerance);
    }
}

#[test]
fn the_f32_gradient_holds_over_thousands_of_frames() {
    let (frames, classes) = (2400, 5);
    let labels = (0..30).map(|at| 1 + at % 4).collect_vec();
    for confidence in [0.0, 4.0, 12.0] {
        let scores = edited(&random(&[1, frames, classes], 2), |scores| {
            for (at, frame) in scores.chunks_mut(classes).enumerate() {
                frame[if at % 80 < 3 { labels[at / 80] as usize } else { 0 }] += confidence;
            }
        });
        let narrow = cast(&scores, DType::F32);
        let gradient = |x| case(&batch(x, &[frames as i64], &[&labels]), &[]).gradient("x0");
        let wanted = gradient(cast(&narrow, DType::F64));
        assert_close(&gradient(narrow), &wanted, 2e-5);
    }
}

#[test]
fn gradients_with_every_option() {
    for reduction in ["none", "sum", "mean"] {
        check_composite("ctc_loss", &ragged(), &[("reduction", reduction.into())]);
    }
    let x = batch(random(&[5, 3, 4], 0), &[5, 2, 0], &[&[1, 0], &[2, 2], &[]]);
    let options =
        [("time_major", true.into()), ("blank", (-1i64).into()), ("zero_infinity", true.into())];
    check_composite("ctc_loss", &x, &options);
}

#[test]
fn the_gradient_is_one_short_scan_each_way() {
    let graph = case(&ragged(), &[]).differentiated(&["x0"]).graph;
    let costly = |op: Op| match op {
        Op::Scan(scan) => Some(["exp", "log", "div"].map(|name| count_ops(&scan.body, name))),
        _ => None,
    };
    assert_eq!(
        all_ops(&graph).into_iter().filter_map(costly).collect_vec(),
        [[2, 2, 0], [0, 0, 2]]
    );
    // The maximum and the sum of each frame, the best state, and the gradient of the blank.
    assert_eq!(count_ops(&graph, "reduce_max") + count_ops(&graph, "reduce_sum"), 4);
    let (masks, numbers): (Vec<_>, Vec<_>) =
        stacked_types(&graph).into_iter().partition(|ty| ty.starts_with("bool"));
    assert_eq!((masks.len(), numbers.len()), (4, 2));
}

#[test]
fn reductions() {
    let [a, b, c] = loss(&ragged(), &[])[..] else { panic!("three samples") };
    assert_close(&loss(&ragged(), &[("reduction", "sum".into())]), &[a + b + c], 1e-14);
    let mean = (a / 2.0 + b + c) / 3.0;
    assert_close(&loss(&ragged(), &[("reduction", "mean".into())]), &[mean], 1e-14);
}

#[test]
fn time_major_swaps_the_first_two_axes() {
    let mut x = ragged();
    x[0] = Case::new(&x[..1], |x| vec![x[0].transpose(&[1, 0, 2])]).run().unwrap().remove(0);
    assert_eq!(loss(&x, &[("time_major", true.into())]), loss(&ragged(), &[]));
}

#[test]
fn a_sample_with_no_alignment_has_no_gradient_and_spares_the_others() {
    let scores = random(&[3, 5, 4], 0);
    let x = batch(scores, &[5, 2, 0], &[&[1, 1], &[2, 2], &[3]]);
    let (first_loss, first_gradient) =
        (loss(&ragged(), &[])[0], case(&ragged(), &[]).gradient("x0"));
    for (zero_infinity, infeasible) in [(false, INF), (true, 0.0)] {
        let case = case(&x, &[("zero_infinity", zero_infinity.into())]);
        assert_eq!(case.output(0), [first_loss, infeasible, infeasible]);
        assert_eq!(case.gradient("x0"), [&first_gradient[..20], &[0.0; 40]].concat());
    }
}

#[test]
fn norm_by_times_divides_only_the_gradient() {
    let (plain, normed) =
        (case(&ragged(), &[]), case(&ragged(), &[("norm_by_times", true.into())]));
    assert_eq!(normed.output(0), plain.output(0));
    let divided = |(at, g): (usize, f64)| g / [5.0, 3.0, 2.0][at / 20];
    let wanted = plain.gradient("x0").into_iter().enumerate().map(divided).collect_vec();
    assert_close(&normed.gradient("x0"), &wanted, 1e-14);
}

#[test]
fn empty_labels_frames_and_batches() {
    let x = batch(floats(&[2, 3, 4], &[0.0; 24]), &[3, 0], &[&[], &[]]);
    assert_close(&loss(&x, &[]), &[3.0 * 4f64.ln(), 0.0], 1e-14);
    check_composite("ctc_loss", &x, &[]);

    let no_frames = batch(random(&[2, 0, 4], 0), &[0, 0], &[&[], &[1]]);
    assert_eq!(loss(&no_frames, &[]), [0.0, INF]);
    assert!(case(&no_frames, &[]).gradient("x0").is_empty());

    let no_samples = batch(random(&[0, 3, 4], 0), &[], &[]);
    assert!(loss(&no_samples, &[]).is_empty());
    assert_eq!(loss(&no_samples, &[("reduction", "mean".into())]), [0.0]);
}

#[test]
fn padding_is_never_read() {
    let mut x = ragged();
    x[0] = edited(&x[0], |scores| {
        scores[32..40].fill(f64::NAN);
        scores[48..].fill(INF);
    });
    let run = |x: &[Tensor]| case(x, &[]).differentiated(&["x0"]).run().unwrap();
    assert_eq!(run(&x), run(&ragged()));
    assert_eq!(values(&run(&x)[1])[32..40], [0.0; 8]);
}

#[test]
fn unnormalized_scores_count_as_they_are() {
    let as_they_are = [("normalize", false.into())];
    let x = batch(floats(&[1, 2, 2], &[0.5, -1.0, 2.0, 3.0]), &[2], &[&[1]]);
    let paths = [0.5 + 3.0, -1.0 + 2.0, -1.0 + 3.0].map(f64::exp);
    assert_close(&loss(&x, &as_they_are), &[-paths.iter().sum::<f64>().ln()], 1e-14);
    check_composite("ctc_loss", &ragged(), &as_they_are);
}

#[test]
fn an_overflow_is_not_taken_for_a_missing_alignment() {
    // The blank, the label, and a class that the second sample does not use.
    for (normalize, at, score) in iproduct!([true, false], [24, 26, 27], [INF, f64::NAN]) {
        let options = [("zero_infinity", true.into()), ("normalize", normalize.into())];
        let mut x = ragged();
        let wanted = loss(&x, &options);
        x[0] = edited(&x[0], |scores| scores[at] = score);
        let got = loss(&x, &options);
        assert!(got[1].is_nan(), "{score} at {at} gives {got:?}");
        assert_eq!([got[0], got[2]], [wanted[0], wanted[2]]);
    }
}

#[test]
fn an_unused_class_may_be_impossible() {
    let with_last_class = |score: f64| {
        let mut x = ragged();
        x[0] = edited(&x[0], |scores| scores.chunks_mut(4).for_each(|frame| frame[3] = score));
        case(&x, &[])
    };
    let (masked, unlikely) = (with_last_class(-INF), with_last_class(-1e3));
    assert_close(&masked.output(0), &unlikely.output(0), 1e-14);
    assert_close(&masked.gradient("x0"), &unlikely.gradient("x0"), 1e-14);
}

#[test]
fn an_impossible_blank_or_label_closes_only_its_own_paths() {
    let with_closed = |score: f64| {
        let mut x = ragged();
        x[0] = edited(&x[0], |scores| [0, 9, 22, 24].into_iter().for_each(|at| scores[at] = score));
        case(&x, &[])
    };
    let (masked, unlikely) = (with_closed(-INF), with_closed(-1e3));
    assert_close(&masked.output(0), &unlikely.output(0), 1e-14);
    assert_close(&masked.gradient("x0"), &unlikely.gradient("x0"), 1e-14);
}

#[test]
fn confident_scores_are_exact() {
    let scores = cast(&floats(&[1, 2, 3], &[0.0, 0.0, 5e3, 5e3, 0.0, 0.0]), DType::F32);
    let case = case(&batch(scores, &[2], &[&[1]]), &[]);
    assert_eq!(case.output(0), [5e3]);
    assert_eq!(case.gradient("x0"), [0.0, -1.0, 1.0, 0.0, 0.0, 0.0]);
}

#[test]
fn sixteen_bit_scores_round_only_at_the_end() {
    for dtype in [DType::F16, DType::BF16] {
        let mut x =
            ragged().map(|x| cast(&x, if x.dtype().is_float() { dtype } else { DType::I32 }));
        let narrow = case(&x, &[]).differentiated(&["x0"]).run().unwrap();
        x[0] = cast(&x[0], DType::F32);
        let wide = case(&x, &[]).differentiated(&["x0"]).run().unwrap();
        assert_eq!(narrow, wide.iter().map(|y| cast(y, dtype)).collect_vec());
    }
}

#[test]
fn errors_name_the_sample_the_value_and_the_reason() {
    let refused = |operand: usize, at: usize, value: i64, words: &[&str]| {
        let mut x = ragged();
        x[operand] = cast(&edited(&x[operand], |elements| elements[at] = value as f64), DType::I64);
        assert_refused("ctc_loss", &x, &[], words);
    };
    refused(1, 2, 4, &["sample 1", "label 4", "range"]);
    refused(1, 1, -1, &["sample 0", "label -1", "range"]);
    refused(1, 2, (1 << 32) + 1, &["sample 1", "label 4294967297", "range"]);
    refused(1, 2, 0, &["sample 1", "label 0", "blank"]);
    refused(2, 2, 6, &["sample 2", "logit length 6", "0 to 5"]);
    refused(2, 0, -1, &["sample 0", "logit length -1"]);
    refused(3, 1, 3, &["sample 1", "label length 3", "0 to 2"]);
    refused(3, 1, -2, &["sample 1", "label length -2"]);
    for blank in [4i64, -5] {
        assert_refused("ctc_loss", &ragged(), &[("blank", blank.into())], &["blank", "classes"]);
    }
    assert_refused("ctc_loss", &ragged(), &[("reduction", "max".into())], &["reduction", "max"]);
    let mut x = ragged();
    x[2] = ints(&[2], &[1, 1]);
    assert_refused("ctc_loss", &x, &[], &["logit_lengths", "each sample"]);
}
