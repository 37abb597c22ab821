//! Seeds, computed dims and inputs that are too short, as a user meets them.

use gradfuse::{DType, Tensor};

use crate::models::*;
use crate::{Folder, assert_holds, tensor};

#[test]
fn a_seed_repeats_a_run_on_any_device() {
    let folder = Folder::new();
    let nodes = [
        node("RandomUniformLike", "x", "a", &[]),
        node("RandomUniformLike", "x", "b", &[]),
        node("Sub", "a b", "y", &[]),
    ];
    save(&graph("N 2", &nodes, &[]), 17, &folder.path("noise.onnx"));
    folder.succeeds("compile noise.onnx -o noise.gfx");
    let run = |rest: &str| folder.outputs(&format!("--inputs in.safetensors {rest}"));
    let first = run("noise.onnx --seed 3");
    assert!(first["y"].values().all(|y| y.as_f64() != 0.0), "two nodes drew the same numbers");
    assert_eq!(run("noise.gfx --seed 3"), first);
    assert_eq!(run("noise.onnx --seed 3 --device cuda-sim"), first);
    assert_ne!(run("noise.onnx --seed 4"), first);
    assert_ne!(run("noise.gfx"), run("noise.gfx --repeat 2"));
    assert_holds(&folder.succeeds("check noise.onnx --inputs in.safetensors"), &["y: agrees"]);
}

#[test]
fn a_computed_size_past_the_memory_is_an_error() {
    let folder = Folder::new();
    folder.write(
        "ramp.gf",
        "gradfuse 1\ninput count: i64[]\nn = size(count)\noutput y = iota(n, f32)",
    );
    for (count, word) in [(1 << 40, "memory"), (1i64 << 62, "limit")] {
        let count = Tensor::from_values(DType::I64, &[], [count]).unwrap();
        folder.save("count.safetensors", [("count", count)]);
        folder.fails("run ramp.gf --inputs count.safetensors", 1, &[word]);
    }
}

#[test]
fn a_clip_that_is_too_short_is_called_that() {
    let folder = Folder::new();
    let nodes = [
        node("Conv", "x w", "frames", &[ints("strides", &[5])]),
        node("Conv", "frames w", "y", &[]),
    ];
    save(
        &graph("1 1 T", &nodes, &[floats("w", &[1, 1, 10], &[1.0; 10])]),
        17,
        &folder.path("asr.onnx"),
    );
    folder.succeeds("compile asr.onnx -o asr.gfx");
    folder.save("clip.safetensors", [("x", tensor(&[1, 1, 30], &[0.0; 30]))]);
    for model in ["asr.onnx", "asr.gfx"] {
        let words = ["`x` is too short", "length 30", "at least 55"];
        folder.fails(&format!("run {model} --inputs clip.safetensors"), 1, &words);
    }
}
