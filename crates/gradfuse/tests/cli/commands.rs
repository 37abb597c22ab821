//! What each command does when it succeeds.

use gradfuse::DType;
use gradfuse_onnx::proto::DataType;

use crate::models::*;
use crate::{Folder, assert_holds, tensor};

#[test]
fn run_prints_or_saves_the_outputs() {
    let folder = Folder::new();
    let printed = folder.succeeds("run model.onnx --inputs in.safetensors");
    assert_eq!(printed, "y: f32[2, 2] [2.5, 6.5, 6.5, 12.5]\n");
    folder.write("tenth.gf", "gradfuse 1\noutput y = broadcast(f32(0.1), [9]), z = f32(1) > 0");
    let wanted = format!("y: f32[9] [{}...]\nz: bool[] [true]\n", "0.1, ".repeat(8));
    assert_eq!(folder.succeeds("run tenth.gf"), wanted);
    for flags in ["", "--threads 3 --no-cache --device cpu", "--cpu-level x86-64-v3"] {
        let outputs = folder.outputs(&format!("model.onnx --inputs in.safetensors {flags}"));
        assert_eq!(outputs["y"], tensor(&[2, 2], &[2.5, 6.5, 6.5, 12.5]));
    }
}

#[test]
fn grad_takes_globs_and_its_own_result() {
    let folder = Folder::new();
    folder.succeeds("grad model.onnx --wrt fc.*,x,fc.w -o first.gf");
    let first = folder.outputs("first.gf --inputs in.safetensors");
    assert!(first.keys().eq(["grad_fc.b", "grad_fc.w", "grad_x", "y"]));
    assert_eq!(first["grad_fc.w"], tensor(&[2], &[4.0, 6.0]));

    folder.succeeds("grad first.gf --of grad_fc.w --wrt x --prefix again_ -o second.gf");
    folder.write_npy("seed.npy", "<f4", false, "2,", tensor(&[2], &[5.0, 7.0]).bytes());
    let second =
        folder.outputs("second.gf --inputs in.safetensors --input seed_grad_fc.w=seed.npy");
    assert_eq!(second["again_x"], tensor(&[2, 2], &[5.0, 7.0, 5.0, 7.0]));
}

#[test]
fn an_exact_name_wins_over_a_glob() {
    let folder = Folder::new();
    let weights = [floats("w[0]", &[], &[1.0]), floats("w0", &[], &[1.0])];
    let model = graph("N 2", &[node("Sum", "x w[0] w0", "y", &[])], &weights);
    save(&model, 13, &folder.path("model.onnx"));
    folder.succeeds("grad model.onnx --wrt w[0] -o grad.gf");
    assert!(folder.outputs("grad.gf --inputs in.safetensors").keys().eq(["grad_w[0]", "y"]));
}

#[test]
fn a_value_that_decides_a_shape_comes_from_the_inputs_or_from_const() {
    let folder = Folder::new();
    let mut model = graph("N 2", &[node("Slice", "x start end", "y", &[])], &[list("end", &[9])]);
    model.input.push(declared("start", DataType::Int64, "1"));
    save(&model, 13, &folder.path("model.onnx"));
    folder.write_npy("one.npy", "<i8", false, "1,", &1i64.to_le_bytes());
    let outputs = folder.outputs("model.onnx --inputs in.safetensors --input start=one.npy");
    assert_eq!(outputs["y"], tensor(&[1, 2], &[3.0, 4.0]));

    let grad = "grad model.onnx --wrt x -o grad.gf";
    folder.succeeds(grad);
    assert_holds(&folder.succeeds("inspect grad.gf"), &["start: i64[1]"]);
    folder.fails(&format!("{grad} --const start=one.npy --const x=one.npy"), 1, &["`x`"]);
    folder.succeeds(&format!("{grad} --const start=one.npy"));
    assert!(!folder.succeeds("inspect grad.gf").contains("start"));
}

#[test]
fn compile_emits_each_stage() {
    let folder = Folder::new();
    let emit = |flags: &str| folder.succeeds(&format!("compile model.onnx --emit {flags}"));
    for stage in ["graph", "primitives", "optimized"] {
        assert_eq!(emit(&format!("{stage} -o stage.gf")), "");
        assert_eq!(folder.outputs("stage.gf --inputs in.safetensors")["y"].dtype(), DType::F32);
    }
    assert_holds(&emit("graph --dim N=400"), &["f32[400, 2]"]);
    assert_holds(&emit("loops --target sm_90"), &["y[", " = fma("]);
    assert_holds(&emit("schedule --target x86-64-v3"), &["y: vectors of "]);
    assert_holds(&emit("kernels"), &["kernel", "(forward Add y, Mul scaled)"]);
    assert_holds(&emit("llvm --target x86-64-v4"), &["define", "kernel_0"]);
    assert_holds(&emit("asm --target x86-64-v3"), &["kernel_0:"]);
    assert_holds(&emit("ptx"), &[".target sm_80", ".entry kernel_0"]);
    assert_holds(&emit("PTX --target sm_90"), &[".target sm_90"]);
    assert_holds(&emit("dot"), &["digraph", "fc.w"]);
}

#[test]
fn compile_emits_what_a_named_pass_leaves() {
    let folder = Folder::new();
    let after = |pass: &str| folder.succeeds(&format!("compile model.onnx --emit-after {pass}"));
    assert_eq!(after("layouts"), folder.succeeds("compile model.onnx --emit optimized"));
    assert_holds(&after("lower"), &["input x: f32[N, 2]"]);
    assert_holds(&after("FLATTEN"), &["input x: f32[2 * N]"]);
}

#[test]
fn check_agrees_with_the_interpreter() {
    let report = Folder::new().succeeds("check model.onnx --inputs in.safetensors");
    assert_holds(&report, &["y: agrees"]);
}

#[test]
fn inspect_describes_models_even_with_unsupported_ops() {
    let folder = Folder::new();
    let report = folder.succeeds("inspect model.onnx");
    assert_holds(&report, &["y: f32[N, 2]", "fc.w: f32[2], used by Mul `scaled`", "Add: 1"]);
    folder.succeeds("compile model.onnx --emit graph -o model.gf");
    assert_holds(
        &folder.succeeds("inspect model.gf"),
        &["fc.w: f32[2], used by reshape", "add: 1"],
    );

    let nodes = [
        node("Det", "x", "a", &[]),
        node("acme::Fold", "a", "b", &[]),
        node("MatMul", "x three", "c", &[]),
        node("Transpose", "x", "d", &[ints("perm", &[0, 5])]),
        node("Sum", "b c d", "y", &[]),
    ];
    save(&graph("N 2", &nodes, &[floats("three", &[3], &[1.0; 3])]), 13, &folder.path("odd.onnx"));
    let done = folder.command("inspect odd.onnx").output().unwrap();
    let report = String::from_utf8(done.stdout).unwrap();
    assert_eq!(done.status.code(), Some(1));
    assert_holds(&report, &["MatMul `c`", "Transpose `d`"]);
    assert_holds(&report, &["x: f32[N, 2]", "unsupported ops:\n  Det (", "acme::Fold ("]);
    folder.fails("run odd.onnx --inputs in.safetensors", 1, &["Det", "acme::Fold"]);
}

#[test]
fn a_saved_program_runs_as_its_model_does() {
    let folder = Folder::new();
    let expected = folder.outputs("model.onnx --inputs in.safetensors");
    for (target, device) in [("cpu", "cpu"), ("x86-64-v3", "cpu"), ("sm_70", "cuda-sim")] {
        folder.succeeds(&format!("compile model.onnx --target {target} -o model.gfx"));
        let arguments = format!("model.gfx --inputs in.safetensors --device {device}");
        assert_eq!(folder.outputs(&arguments), expected);
    }
    assert_holds(&folder.succeeds("inspect model.gfx"), &["sm_70", "f32[N, 2]"]);
    folder.fails("grad model.gfx --wrt x -o grad.gf", 1, &["holds no graph"]);
    folder.fails("compile model.onnx -o model.bin", 1, &["ends in .gfx"]);
}
