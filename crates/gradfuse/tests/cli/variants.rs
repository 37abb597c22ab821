//! ONNX files whose meaning turns on a run's inputs, from the command line and from Rust.

use std::fs;

use gradfuse::{Cache, DType, Device, Model, Options, Program, Tensor, Tensors};
use gradfuse_onnx::proto::{DataType, GraphProto};

use crate::attributes::branch;
use crate::models::*;
use crate::{Folder, assert_holds, tensor};

/// Drops the last axis of `x: f32[N, T]` if it has length 1, and otherwise doubles `x`.
fn branching() -> GraphProto {
    let branches = [
        branch("then_branch", &[node("Squeeze", "x one", "z", &[])], &[]),
        branch("else_branch", &[node("Add", "x x", "z", &[])], &[]),
    ];
    let nodes = [
        node("Shape", "x", "t", &[int("start", 1)]),
        node("Equal", "t one", "is_one", &[]),
        node("If", "is_one", "y", &branches),
    ];
    graph("N T", &nodes, &[list("one", &[1])])
}

/// `y = x ^ p`, where the input `p` is 3 by default.
fn power() -> GraphProto {
    let mut model = graph("N", &[node("Pow", "x p", "y", &[])], &[floats("p", &[1], &[3.0])]);
    model.input.push(declared("p", DataType::Float, "1"));
    model
}

fn folder_with(model: &GraphProto) -> Folder {
    let folder = Folder::new();
    save(model, 18, &folder.path("model.onnx"));
    folder
}

fn named<const N: usize>(tensors: [(&str, Tensor); N]) -> Tensors {
    tensors.map(|(name, tensor)| (name.into(), tensor)).into()
}

#[test]
fn a_program_compiles_a_variant_once_when_a_run_needs_it() {
    let folder = folder_with(&branching());
    let model = Model::load(folder.path("model.onnx")).unwrap();
    for device in [Device::Cpu, Device::CudaSim] {
        let (mut options, cache) = (Options::default(), folder.path("cache"));
        (options.device, options.cache) = (device, Some(Cache::new(&cache, 1 << 30)));
        let program = model.compile(&options).unwrap();
        // Each compilation makes the folder again.
        let has_compiled = || fs::remove_dir_all(&cache).is_ok();
        assert!(has_compiled());
        for (n, t) in (1..=20).flat_map(|n| (1..=10).map(move |t| (n, t))) {
            let y = &program.run(&named([("x", tensor(&[n, t], &vec![1.0; n * t]))])).unwrap()["y"];
            let wanted = match t {
                1 => tensor(&[n], &vec![1.0; n]),
                _ => tensor(&[n, t], &vec![2.0; n * t]),
            };
            assert_eq!((y, has_compiled()), (&wanted, (n, t) == (1, 1)));
        }
    }
}

#[test]
fn a_gradient_has_the_variants_of_its_model() {
    let folder = folder_with(&branching());
    let model = Model::load(folder.path("model.onnx")).unwrap().grad("y", &["x"], "d").unwrap();
    let inputs = named([("x", tensor(&[1, 1], &[5.0])), ("seed_y", tensor(&[1], &[7.0]))]);
    let outputs = model.compile(&Options::default()).unwrap().run(&inputs).unwrap();
    assert_eq!(outputs["dx"], tensor(&[1, 1], &[7.0]));
    assert_eq!(model.interpret(&inputs).unwrap(), outputs);
}

#[test]
fn a_saved_file_holds_the_variant_that_dim_picks() {
    let folder = folder_with(&branching());
    folder.save("column.safetensors", [("x", tensor(&[2, 1], &[1.0, 2.0]))]);
    let y = |file: &str| folder.outputs(&format!("{file} --inputs column.safetensors")).remove("y");
    assert_eq!(y("model.onnx"), Some(tensor(&[2], &[1.0, 2.0])));
    folder.succeeds("compile model.onnx --dim T=1 -o column.gfx");
    assert_eq!(y("column.gfx"), y("model.onnx"));
    folder.succeeds("compile model.onnx -o general.gfx");
    folder.fails("run general.gfx --inputs column.safetensors", 1, &["If `y`", "--dim", "T = 1"]);
    folder.succeeds("grad model.onnx --dim T=1 --wrt x -o grad.gf");
    assert_holds(&folder.succeeds("inspect grad.gf"), &["seed_y: f32[N]"]);
}

#[test]
fn a_model_that_needs_a_value_runs_for_each() {
    let mut model = graph("N", &[node("Tile", "x count", "y", &[])], &[]);
    model.input.push(declared("count", DataType::Int64, "1"));
    let folder = folder_with(&model);
    let model = Model::load(folder.path("model.onnx")).unwrap();
    model.grad("y", &["x"], "d").unwrap();
    let program = model.compile(&Options::default()).unwrap();
    for count in [2, 3, 2] {
        let counts = Tensor::from_values(DType::I64, &[1], [count as i64]).unwrap();
        let outputs = program.run(&named([("x", tensor(&[1], &[4.0])), ("count", counts)]));
        assert_eq!(outputs.unwrap()["y"], tensor(&[count], &vec![4.0; count]));
    }
    assert_holds(&folder.succeeds("compile model.onnx --const count=3 --emit graph"), &["3 * N"]);
    folder.fails("compile model.onnx --const count=2.5 --emit graph", 1, &["i64[1]", "2.5"]);
}

#[test]
fn a_given_value_replaces_a_default_or_is_refused() {
    let folder = folder_with(&power());
    let (x, two) = (tensor(&[1], &[2.0]), tensor(&[1], &[2.0]));
    let (plain, given) = (named([("x", x.clone())]), named([("x", x.clone()), ("p", two.clone())]));
    let model = Model::load(folder.path("model.onnx")).unwrap();
    let y = |program: &Program, inputs| program.run(inputs).unwrap()["y"].values().next().unwrap();
    for model in [model.with_weights_as_inputs(&["p"]).unwrap().0, model.clone()] {
        assert_eq!(y(&model.compile(&Options::default()).unwrap(), &given), 4.0.into());
    }
    assert_eq!(y(&model.compile(&Options::default()).unwrap(), &plain), 8.0.into());

    folder.save("given.safetensors", [("x", x), ("p", two), ("seed_y", tensor(&[1], &[1.0]))]);
    assert_eq!(folder.outputs("model.onnx --inputs given.safetensors")["y"], tensor(&[1], &[4.0]));
    folder.succeeds("compile model.onnx -o model.gfx");
    folder.fails("run model.gfx --inputs given.safetensors", 1, &["`p`", "default"]);
    folder.succeeds("grad model.onnx --wrt x -o grad.gf");
    folder.succeeds("compile grad.gf -o grad.gfx");
    for saved in ["grad.gf", "grad.gfx"] {
        folder.fails(&format!("run {saved} --inputs given.safetensors"), 1, &["`p`", "default"]);
    }
    folder.succeeds("grad model.onnx --wrt x --const p=2 -o grad.gf");
    assert_eq!(
        folder.outputs("grad.gf --inputs given.safetensors")["grad_x"],
        tensor(&[1], &[4.0])
    );
}

#[test]
fn an_exponent_that_is_a_weight_has_its_gradient() {
    let folder = folder_with(&power());
    folder.save("in.safetensors", [("x", tensor(&[1], &[2.0])), ("seed_y", tensor(&[1], &[1.0]))]);
    folder.succeeds("grad model.onnx --wrt p -o grad.gf");
    let got = folder.outputs("grad.gf --inputs in.safetensors")["grad_p"].values().next().unwrap();
    assert!((got.as_f64() - 8.0 * 2f64.ln()).abs() < 1e-5, "{got}");
}

#[test]
fn a_glob_leaves_out_a_plain_exponent() {
    let folder = folder_with(&power());
    folder.succeeds("grad model.onnx --wrt * -o grad.gf");
    let summary = folder.succeeds("inspect grad.gf");
    assert!(summary.contains("grad_x") && !summary.contains("grad_p"), "{summary}");
}

#[test]
fn a_weight_of_the_other_branch_has_the_gradient_0() {
    let mut model = branching();
    let scaled = [node("Mul", "x w", "z", &[])];
    model.node[2].attribute[1] = branch("else_branch", &scaled, &[floats("w", &[], &[2.0])]);
    let folder = folder_with(&model);
    let model = Model::load(folder.path("model.onnx")).unwrap().grad("y", &["y/w"], "d").unwrap();
    let inputs = named([("x", tensor(&[1, 1], &[5.0])), ("seed_y", tensor(&[1], &[7.0]))]);
    assert_eq!(model.interpret(&inputs).unwrap()["dy/w"], tensor(&[], &[0.0]));
}
