//! A loss that a user wrote gets its gradient and its kernels with no help from the compiler.

use gradfuse::{CpuLevel, Tensor, Tensors};
use gradfuse_tests::{Case, check_differences, compare, compile};
use itertools::Itertools;

fn crf(runs: &str) -> Case {
    let header = ["grad loss: emissions transitions", "fill tags: 0..K", "fill lengths: 0..=T"];
    Case::example("crf", &[&header[..], &[runs]].concat())
}

fn at(tensor: &Tensor, position: &[usize]) -> f64 {
    let offset = position.iter().zip(tensor.shape()).fold(0, |offset, (i, n)| offset * n + i);
    tensor.values().nth(offset).unwrap().as_f64()
}

/// The loss of one sample, by listing every path.
fn enumerated(inputs: &Tensors, sample: usize) -> f64 {
    let frames = 0..at(&inputs["lengths"], &[sample]) as usize;
    let score = |path: &[usize]| {
        let emitted = frames.clone().map(|t| at(&inputs["emissions"], &[sample, t, path[t]]));
        emitted.chain(path.windows(2).map(|step| at(&inputs["transitions"], step))).sum::<f64>()
    };
    let tags = 0..inputs["transitions"].shape()[0];
    let paths = frames.clone().map(|_| tags.clone()).multi_cartesian_product();
    let given = frames.clone().map(|t| at(&inputs["tags"], &[sample, t]) as usize).collect_vec();
    paths.map(|path| score(&path).exp()).sum::<f64>().ln() - score(&given)
}

#[test]
fn the_loss_is_the_sum_over_all_paths() {
    let case = crf("run B=9 T=1,4 K=1,3");
    let model = case.forward().unwrap();
    let program = compile(&model, CpuLevel::host().unwrap()).unwrap();
    for lengths in case.runs() {
        let inputs = case.inputs(&model, &lengths).unwrap();
        for (sample, loss) in program.run(&inputs).unwrap()["loss"].values().enumerate() {
            let wanted = enumerated(&inputs, sample);
            assert!((loss.as_f64() - wanted).abs() < 1e-5, "{lengths:?}: {loss} is not {wanted}");
        }
    }
}

#[test]
fn the_gradient_is_the_slope_of_the_loss() {
    check_differences(&crf("run B=0,4 T=1,7 K=1,5").replacing("f32", "f64")).unwrap();
}

#[test]
fn the_kernels_agree_with_the_interpreter() {
    let case = crf("run B=0,1,6 T=1,2,12 K=1,5,19");
    let model = case.fullest().unwrap();
    let mut program = compile(&model, CpuLevel::host().unwrap()).unwrap();
    let launches = program.program.launches().collect_vec();
    assert!(launches.len() <= 8, "{launches:?}");
    for lengths in case.runs() {
        let inputs = case.inputs(&model, &lengths).unwrap();
        let got = program.run_at_each_thread_count(&inputs).unwrap();
        let verdict = compare(&got, &model.interpret(&inputs).unwrap(), false);
        verdict.unwrap_or_else(|error| panic!("{lengths:?}: {error}"));
    }
}
