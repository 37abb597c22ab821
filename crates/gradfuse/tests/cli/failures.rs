//! Exit statuses and messages. `Folder::fails` also checks that no file is touched.

use std::process::Stdio;

use crate::{Folder, tensor};

#[test]
fn bad_usage_exits_with_2() {
    let folder = Folder::new();
    for (arguments, word) in [
        ("", "Usage"),
        ("grad model.onnx -o grad.gf", "--wrt"),
        ("run model.onnx --threads 0", "--threads"),
        ("run model.onnx --device tpu", "cuda-sim"),
        ("run model.onnx --cpu-level sm_80", "x86-64-v3"),
        ("run model.onnx --input x.npy", "NAME=FILE.npy"),
        ("compile model.onnx --emit java", "kernels"),
        ("compile model.onnx --emit ptx --target sm_35", "sm_35"),
        ("compile model.onnx --emit graph --dim N=many", "--dim"),
    ] {
        folder.fails(arguments, 2, &[word]);
    }
}

#[test]
fn bad_input_exits_with_1_and_keeps_an_existing_output() {
    let folder = Folder::new();
    folder.write("kept.gf", "precious");
    folder.write("garbage.onnx", "<html>");
    folder.write("garbage.safetensors", "<html>");
    folder.write("garbage.gf", "\n\n  ???");
    folder.write("cut.gf", "gradfuse 1\ninput x: f32[]\n");
    folder.write("saved.gfx", "");
    folder.save("wide.safetensors", [("x", tensor(&[1, 3], &[0.0; 3]))]);
    folder.write_npy("x.npy", "<f4", false, "1, 2", &[0; 8]);
    for (arguments, words) in [
        ("run absent.onnx", &["absent.onnx", "No such file"][..]),
        ("run in.safetensors", &["in.safetensors", ".gf or .onnx"]),
        ("run garbage.onnx", &["garbage.onnx", "not an ONNX model"]),
        ("run garbage.gf", &["garbage.gf:3:3:"]),
        ("run cut.gf", &["cut.gf", "no output"]),
        ("run saved.gfx", &["saved.gfx", "compiled"]),
        ("run model.onnx", &["`x`", "missing"]),
        ("run model.onnx --inputs garbage.safetensors", &["garbage.safetensors"]),
        ("run model.onnx --inputs wide.safetensors", &["`x`", "f32[N, 2]", "f32[1, 3]"]),
        ("run model.onnx --input z=x.npy", &["`z`", "`x`"]),
        ("run model.onnx --input x=x.npy --input x=x.npy", &["`x`", "twice"]),
        ("run model.onnx --input x=x.npy --device cuda:999", &["cuda:999"]),
        ("grad model.onnx --wrt conv.*", &["`conv.*`", "`fc.w`"]),
        ("grad model.onnx --wrt x --of z", &["`z`"]),
        ("compile model.onnx", &["--emit"]),
        ("compile model.onnx --emit ptx --target cpu", &["GPU"]),
        ("compile model.onnx --emit graph --dim T=4", &["T"]),
        ("compile model.onnx --emit graph --dim N=-4", &["-4"]),
    ] {
        folder.fails(&format!("{arguments} -o kept.gf"), 1, words);
        folder.fails(&format!("{arguments} -o new.gf"), 1, words);
    }
}

#[test]
fn an_output_that_cannot_be_written_is_named() {
    let folder = Folder::new();
    folder.fails("run model.onnx --inputs in.safetensors -o absent/out", 1, &["absent/out"]);
    folder.fails("grad model.onnx --wrt x -o .", 1, &["directory"]);
    folder.fails("grad model.onnx --wrt x -o other.onnx", 1, &["other.onnx", ".gf"]);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let folder = Folder::new();
    let done = folder.command("inspect model.onnx").stdout(Stdio::from(writer)).output().unwrap();
    assert_eq!((done.status.code(), &done.stderr[..]), (Some(0), &[][..]));
}
