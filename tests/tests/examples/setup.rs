//! Work on constants alone is done once, when a program is loaded.

use std::fs;
use std::path::Path;

use gradfuse::{Bindings, Builder, CpuLevel, DType, Dim, Model, Target, Tensor, Tensors, Type};
use gradfuse_passes::{Lowered, lower};
use gradfuse_tests::{Case, compare, compile, compile_for_simulator};

/// Lowers `x` and two weights followed by `body`, which must give the interpreter's results.
fn checked(body: &str) -> Lowered {
    let case = Case::new(&format!(
        "gradfuse 1
input x: f32[N, 3]
weight v: f32[2, 3] = [1, 2, 3, 4, 5, 6]
weight w: f32[2, 3] = [-1, 0.5, 2, 0, 1, -3]
{body}"
    ));
    let model = case.forward().unwrap();
    let mut host = compile(&model, CpuLevel::host().unwrap()).unwrap();
    let simulated = compile_for_simulator(&model).unwrap();
    for length in [5, 1] {
        let inputs = case.inputs(&model, &Bindings::from([("N".into(), length)])).unwrap();
        let wanted = model.interpret(&inputs).unwrap();
        compare(&host.run_at_each_thread_count(&inputs).unwrap(), &wanted, false).unwrap();
        compare(&simulated.run(&inputs).unwrap(), &wanted, false).unwrap();
    }
    lower(model.graph(), Target::Cpu(CpuLevel::Avx2)).unwrap()
}

#[test]
fn a_weight_norm_is_no_part_of_a_run() {
    let Lowered { plan, .. } =
        checked("output y = x * sum(v / sqrt(sum(v * v, axes=[1], keep_dims=true)), axes=[0])");
    let setup = plan.setup.unwrap();
    assert!(setup.launches.len() > 1);
    assert_eq!((setup.signature.outputs.len(), plan.launches.len()), (1, 1));
}

#[test]
fn steps_that_are_alike_share_their_code() {
    let Lowered { plan, kernels } = checked("output y = x * sum(v, axes=[0]) + sum(w, axes=[0])");
    assert_eq!((plan.setup.unwrap().launches.len(), kernels.len()), (2, 2));
}

#[test]
fn a_scaled_weight_is_packed_in_one_pass() {
    let builder = Builder::new();
    let weight = |name, shape: &[usize]| {
        let values = (0..shape.iter().product()).map(|n: usize| (n % 13) as f64 - 6.0);
        builder.weight(name, Tensor::from_values(DType::F32, shape, values).unwrap())
    };
    let x = builder.input("x", Type::new(DType::F32, [Dim::from("N"), 40.into()]));
    let scaled = weight("w", &[70, 40]) * weight("scale", &[70, 1]);
    builder.output("y", x.contract(scaled, "mk,nk->mn".parse().unwrap()));
    let model = Model::from_graph(builder.finish().unwrap()).unwrap();

    let plan = lower(model.graph(), Target::Cpu(CpuLevel::Avx2)).unwrap().plan;
    assert_eq!(plan.setup.unwrap().launches.len(), 1);
    let x = Tensor::from_values(DType::F32, &[3, 40], 0..120i64).unwrap();
    let inputs = Tensors::from([("x".into(), x)]);
    assert_eq!(compile(&model, CpuLevel::Avx2).unwrap().run(&inputs), model.interpret(&inputs));
}

#[test]
fn what_differs_between_runs_or_is_an_output_stays_in_the_run() {
    let bodies = [
        "output y = exp(concat(v, x, axis=0))",
        "output y = x * sum(exp(v * dim(N, f32)), axes=[0])",
        "output y = sum(v, axes=[0])",
    ];
    for body in bodies {
        assert!(checked(body).plan.setup.is_none(), "{body}");
    }
}

/// How much of a mapped file is in this process's resident set.
fn resident_kib(file: &Path) -> usize {
    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    let (_, entry) = maps.split_once(file.to_str().unwrap()).unwrap();
    entry.split_once("Rss:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn a_mapped_weight_leaves_the_resident_set_and_can_still_be_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap().join("weights.safetensors");
    let ones = |shape: &[usize]| {
        Tensor::from_bytes(DType::F32, shape, 1f32.to_le_bytes().repeat(shape.iter().product()))
    };
    gradfuse::write_safetensors(&path, &[("w".into(), ones(&[1024, 1024]).unwrap())].into())
        .unwrap();
    let weight = gradfuse::read_safetensors(&path).unwrap().remove("w").unwrap();
    let builder = Builder::new();
    let x = builder.input("x", Type::new(DType::F32, [1, 1024]));
    builder.output("y", x * builder.weight("w", weight.clone()).sum(&[0]));
    let model = Model::from_graph(builder.finish().unwrap()).unwrap();

    let program = model.compile(&Default::default()).unwrap();
    let outputs = program.run(&Tensors::from([("x".into(), ones(&[1, 1024]).unwrap())])).unwrap();
    assert!(outputs["y"].values().all(|value| value.as_f64() == 1024.0));
    assert_eq!(resident_kib(&path), 0);
    assert_eq!(weight, ones(&[1024, 1024]).unwrap());
    assert!(resident_kib(&path) >= 4096);
}
