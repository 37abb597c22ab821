//! Tensors with more elements than an i32 counts, or than an f32 can sum one by one.

use gradfuse::{DType, Model, Options, Tensor, Tensors};
use gradfuse_tests::compare;
use itertools::Itertools;

const WIDTH: usize = 1024;
const ROWS: usize = (1 << 31) / WIDTH + 5;

/// A prime, so that an offset that has wrapped finds other values.
const PERIOD: usize = 1009;

fn random(dtype: DType, shape: &[usize], mean: f64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(0);
    let values = (0..shape.iter().product()).map(|_| mean + random.f64() * 4.0 - 2.0);
    Tensor::from_values(dtype, shape, values).unwrap()
}

fn last_rows(matrix: &Tensor, rows: usize) -> Tensor {
    let (dtype, shape, bytes) = (matrix.dtype(), [rows, matrix.shape()[1]], matrix.bytes());
    let start = bytes.len() - rows * shape[1] * dtype.size();
    Tensor::from_bytes(dtype, &shape, bytes[start..].to_vec()).unwrap()
}

/// `formula` must treat the rows of `x` alike.
fn last_rows_are_right(formula: &str) {
    let rows = random(DType::F16, &[PERIOD, WIDTH], 0.0);
    let mut bytes = rows.bytes().repeat(ROWS.div_ceil(PERIOD));
    bytes.truncate(ROWS * WIDTH * DType::F16.size());
    let x = Tensor::from_bytes(DType::F16, &[ROWS, WIDTH], bytes).unwrap();
    let model = |shape: &str| {
        Model::from_text(&format!("gradfuse 1\ninput x: f16[{shape}]\noutput y = {formula}"))
    };
    let wanted =
        model("N, C").unwrap().interpret(&[("x".into(), last_rows(&x, 9))].into()).unwrap();
    for shape in ["N, C".into(), format!("{ROWS}, {WIDTH}")] {
        let program = model(&shape).unwrap().compile(&Options::default()).unwrap();
        let outputs = program.run(&[("x".into(), x.clone())].into()).unwrap();
        let got = Tensors::from([("y".into(), last_rows(&outputs["y"], wanted["y"].shape()[0]))]);
        compare(&got, &wanted, false).unwrap();
    }
}

#[test]
#[ignore = "takes 9 GB of memory"]
fn rows_past_2_to_the_31_elements() {
    last_rows_are_right("layer_norm(x)");
    last_rows_are_right("strided_slice(x, starts=[1, _], steps=[1, -3])");
    last_rows_are_right("strided_slice(x, steps=[1, -1])");
}

#[test]
fn a_group_of_38_million_values_is_as_exact_as_a_small_one() {
    const REPEATS: usize = 37_700;
    let period = random(DType::F32, &[PERIOD], 10.0);
    let values = period.values().map(|x| x.as_f64()).collect_vec();
    let mean = values.iter().sum::<f64>() / PERIOD as f64;
    let variance = values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / PERIOD as f64;
    let wanted = values.iter().map(|x| (x - mean) / (variance + 1e-5).sqrt()).collect_vec();

    let shape = [1, 100, REPEATS / 100 * PERIOD];
    let x = Tensor::from_bytes(DType::F32, &shape, period.bytes().repeat(REPEATS)).unwrap();
    for dims in ["N, C, L".into(), shape.iter().join(", ")] {
        let text = format!("gradfuse 1\ninput x: f32[{dims}]\noutput y = group_norm(x, groups=1)");
        let program = Model::from_text(&text).unwrap().compile(&Options::default()).unwrap();
        let outputs = program.run(&[("x".into(), x.clone())].into()).unwrap();
        let pairs = outputs["y"].values().zip(wanted.iter().cycle());
        let wrong = pairs.map(|(got, y)| got.as_f64() - y).find(|it| !(-1e-5..1e-5).contains(it));
        assert_eq!(wrong, None, "{dims}");
    }
}
