//! Products of f32 on tensor cores, on request.

use gradfuse::{CpuLevel, DType, Device, Model, Options, Stage, Target, Tensor, Tensors};
use gradfuse_tests::{compare, compile_for_simulator};

use crate::products::cases;

/// To 11 bits, with ties away from zero.
fn rounded(tensor: &Tensor) -> Tensor {
    let round = |value: f64| {
        let step = (value.abs().log2().floor() - 10.0).exp2();
        if value == 0.0 { value } else { (value / step).round() * step }
    };
    let values = tensor.values().map(|value| round(value.as_f64()));
    Tensor::from_values(tensor.dtype(), tensor.shape(), values).unwrap()
}

/// Each input is an operand and nothing else. So the interpreter, given them rounded, must agree
/// within the tolerance of f32.
#[test]
fn operands_are_rounded_and_nothing_else_is() {
    let mut options = Options::default();
    (options.device, options.tf32) = (Device::CudaSim, true);
    let contract = |axes: &str| format!("contract(x, w, axes=\"{axes}\")");
    for (shapes, y, run) in [
        (["M, 72", "72, 40"], contract("mk,kn->mn"), "M=36"),
        (["M, 37", "21, 37"], contract("mk,nk->mn"), "M=35"),
        (["K, 38", "K, 26"], contract("km,kn->mn"), "K=0,1,9,600"),
        (["B, 128, 24", "24, 128"], contract("bmk,kn->bmn"), "B=1"),
        (["N, 5, 9, W", "24, 5, 3, 3"], "conv(x, w, pads=[1, 1, 1, 1])".into(), "N=2 W=7"),
    ] {
        let case = cases("f32", shapes, &y, &format!("#! grad y: x w\n#! run {run}")).remove(0);
        let model = case.fullest().unwrap();
        let program = model.compile(&options).unwrap();
        for run in case.runs() {
            let inputs = case.inputs(&model, &run).unwrap();
            let coarse: Tensors =
                inputs.iter().map(|(name, it)| (name.clone(), rounded(it))).collect();
            let outputs = program.run(&inputs).unwrap();
            let agrees = |inputs| compare(&outputs, &model.interpret(inputs).unwrap(), false);
            agrees(&coarse).unwrap_or_else(|error| panic!("{y} at {run:?}: {error}"));
            assert!(inputs["x"].is_empty() || agrees(&inputs).is_err(), "{y}: nothing was rounded");
            let launches = program.profile(&inputs).unwrap();
            assert!(launches.iter().all(|it| it.traffic.unwrap().bank_conflicts == 0), "{y}");
        }
    }
}

#[test]
fn infinities_and_nan_pass_through() {
    let text = "gradfuse 1\ninput x: f32[3, 2]\ninput w: f32[2, 2]\noutput y = matmul(x, w)";
    let model = Model::from_text(text).unwrap();
    let x = [f64::INFINITY, 1.0, f64::NAN, 1.0, 3.0, 1.0];
    let inputs = Tensors::from([
        ("x".into(), Tensor::from_values(DType::F32, &[3, 2], x).unwrap()),
        ("w".into(), Tensor::from_values(DType::F32, &[2, 2], [1.0, -2.0, 4.0, 5.0]).unwrap()),
    ]);
    let outputs = compile_for_simulator(&model.with_tf32(true)).unwrap().run(&inputs).unwrap();
    compare(&outputs, &model.interpret(&inputs).unwrap(), true).unwrap();
}

#[test]
fn the_request_changes_only_f32_products_from_sm_80_on() {
    let [sm_75, sm_80] = [75, 80].map(|sm| Target::Cuda { sm });
    for (dtype, target, changes) in [
        ("f32", sm_80, true),
        ("f32", sm_75, false),
        ("f32", Target::Cpu(CpuLevel::Avx2), false),
        ("f16", sm_80, false),
        ("f64", sm_80, false),
    ] {
        let model =
            cases(dtype, ["M, 64", "64, 64"], "matmul(x, w)", "").remove(0).forward().unwrap();
        // The request must reach a derived model.
        let kernels = |tf32| {
            let gradient = model.with_tf32(tf32).grad("y", &["w"], "grad_").unwrap();
            gradient.emit(Stage::Kernels, Some(target)).unwrap()
        };
        assert_eq!(kernels(true) != kernels(false), changes, "{dtype} on {target}");
    }
}
