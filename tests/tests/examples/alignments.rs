//! `rnnt_loss` and `ctc_align` against every path of a tiny lattice, one at a time.

use fastrand::Rng;
use gradfuse::{DType, Model, Options, Program, Result, Tensor, Tensors};
use itertools::{Itertools, iproduct, repeat_n};

const FRAMES: usize = 4;
const ROOM: usize = 3;
const CLASSES: usize = 3;

const OPERANDS: &str = "input labels: i32[1, 3]\ninput frames: i32[1]\ninput lengths: i32[1]";

fn compiled(shape: &str, call: &str) -> Program {
    let source = format!("gradfuse 1\ninput x: f64[{shape}]\n{OPERANDS}\n{call}");
    Model::from_text(&source).unwrap().compile(&Options::default()).unwrap()
}

/// The labels are padded with -100.
fn run(
    program: &Program,
    shape: &[usize],
    scores: &[f64],
    labels: &[usize],
    frames: usize,
) -> Result<Tensors> {
    let integers =
        |shape: &[usize], values: Vec<i64>| Tensor::from_values(DType::I32, shape, values);
    let padded = labels.iter().map(|&it| it as i64).pad_using(ROOM, |_| -100).collect();
    program.run(&Tensors::from([
        ("x".into(), Tensor::from_values(DType::F64, shape, scores.to_vec())?),
        ("labels".into(), integers(&[1, ROOM], padded)?),
        ("frames".into(), integers(&[1], vec![frames as i64])?),
        ("lengths".into(), integers(&[1], vec![labels.len() as i64])?),
    ]))
}

/// Each list of labels, with each count of frames.
fn samples() -> impl Iterator<Item = (Vec<usize>, usize)> {
    iproduct!((0..=ROOM).flat_map(|length| words(1..CLASSES, length)), 0..=FRAMES)
}

fn words(
    letters: std::ops::Range<usize>,
    length: usize,
) -> impl Iterator<Item = Vec<usize>> + Clone {
    repeat_n(letters, length).multi_cartesian_product()
}

/// Rows of scores, which are NaN unless `counts`.
fn drawn(rows: usize, counts: impl Fn(usize) -> bool, random: &mut Rng) -> Vec<f64> {
    (0..rows * CLASSES)
        .map(|at| if counts(at / CLASSES) { 6.0 * random.f64() } else { f64::NAN })
        .collect()
}

fn log_probability(scores: &[f64], row: usize, class: usize) -> f64 {
    let row = &scores[row * CLASSES..][..CLASSES];
    row[class] - row.iter().map(|it| it.exp()).sum::<f64>().ln()
}

fn floats(tensor: &Tensor) -> Vec<f64> {
    tensor.values().map(|it| it.as_f64()).collect()
}

#[test]
fn rnnt_loss_sums_all_paths() {
    let (shape, mut random) = ([1, FRAMES, ROOM + 1, CLASSES], Rng::with_seed(0));
    let program = compiled("1, 4, 4, 3", "output loss = rnnt_loss(x, labels, frames, lengths)");
    for (labels, frames) in samples() {
        let is_node = |row| row / (ROOM + 1) < frames && row % (ROOM + 1) <= labels.len();
        let scores = drawn(FRAMES * (ROOM + 1), is_node, &mut random);
        let probability = |moves: Vec<usize>| {
            let (mut t, mut u, mut total) = (0, 0, 0.0);
            for is_label in moves.into_iter().map(|it| it == 1) {
                let class = if is_label { *labels.get(u)? } else { 0 };
                total +=
                    (t < frames).then(|| log_probability(&scores, t * (ROOM + 1) + u, class))?;
                (t, u) = if is_label { (t, u + 1) } else { (t + 1, u) };
            }
            Some(total.exp())
        };
        let wanted = -words(0..2, frames + labels.len()).filter_map(probability).sum::<f64>().ln();
        let got = floats(&run(&program, &shape, &scores, &labels, frames).unwrap()["loss"])[0];
        assert!(
            got == wanted || (got - wanted).abs() < 1e-12,
            "{labels:?} in {frames}: {got}, {wanted}"
        );
    }
}

#[test]
fn ctc_align_finds_the_best_path() {
    let (shape, mut random) = ([1, FRAMES, CLASSES], Rng::with_seed(0));
    let program = compiled(
        "1, 4, 3",
        "path, scores = ctc_align(x, labels, frames, lengths)\noutput path, scores",
    );
    for (labels, frames) in samples() {
        let scores = drawn(FRAMES, |row| row < frames, &mut random);
        let each = |path: &[usize]| {
            path.iter().enumerate().map(|(t, &it)| log_probability(&scores, t, it)).collect_vec()
        };
        let paths = words(0..CLASSES, frames)
            .filter(|it| it.iter().dedup().filter(|&&it| it > 0).eq(&labels));
        let best =
            paths.max_by(|a, b| each(a).iter().sum::<f64>().total_cmp(&each(b).iter().sum()));
        let wanted = best.map_or([vec![-1.0; FRAMES], vec![f64::NEG_INFINITY; FRAMES]], |best| {
            [best.iter().map(|&it| it as f64).collect(), each(&best)]
                .map(|it| it.into_iter().pad_using(FRAMES, |_| 0.0).collect())
        });
        let got = run(&program, &shape, &scores, &labels, frames).unwrap();
        assert_eq!(floats(&got["path"]), wanted[0], "{labels:?} in {frames}");
        for (got, &wanted) in floats(&got["scores"]).into_iter().zip_eq(&wanted[1]) {
            assert!(
                got == wanted || (got - wanted).abs() < 1e-12,
                "{labels:?} in {frames}: {got}, {wanted}"
            );
        }
    }
}

#[test]
fn a_wild_score_gives_nan_and_a_bad_label_an_error() {
    for (normalize, wild) in iproduct!([true, false], [f64::NAN, f64::INFINITY]) {
        let operands = format!("labels, frames, lengths, normalize={normalize}");
        let program = compiled(
            "1, 4, 4, 3",
            &format!(
                "_, y = ctc_align(x[:, :, 0], {operands})\noutput y, loss = rnnt_loss(x, {operands}, zero_infinity=true)"
            ),
        );
        let (shape, mut scores) = ([1, FRAMES, ROOM + 1, CLASSES], vec![0.0; 48]);
        let error = run(&program, &shape, &scores, &[1, 0], 4).unwrap_err().to_string();
        assert!(
            error.contains("sample 0 has the label 0 at position 1, which is the blank"),
            "{error}"
        );
        // In frame 1, for a class that no path takes.
        scores[14] = wild;
        let outputs = run(&program, &shape, &scores, &[1], 4).unwrap();
        assert!(outputs.values().flat_map(floats).all(f64::is_nan), "{outputs:?}");
    }
}
