//! No command replaces a file that it reads, or writes one format under another's extension.

use std::fs;
use std::os::unix::fs::symlink;

use crate::Folder;

#[test]
fn a_file_that_is_read_is_not_replaced_under_any_name() {
    let folder = Folder::for_sound();
    folder.write_npy("x", "<f4", false, "1, 2", &[0; 8]);
    folder.succeeds("compile model.onnx --emit graph -o model.gf");
    symlink("model.onnx", folder.path("soft")).unwrap();
    fs::hard_link(folder.path("model.onnx"), folder.path("hard")).unwrap();
    for arguments in [
        "run model.onnx --inputs in.safetensors -o model.onnx",
        "run model.onnx --inputs in.safetensors -o data/../in.safetensors",
        "run model.onnx --inputs in.safetensors -o soft",
        "run model.onnx --inputs in.safetensors -o hard",
        "run model.onnx --input x=x -o x",
        "grad model.gf --wrt x -o model.gf",
        "compile model.gf --emit optimized -o model.gf",
        "compile asr.onnx --emit dot -o two.bin",
    ] {
        folder.fails(arguments, 1, &["would replace the original"]);
    }
}

#[test]
fn an_extension_keeps_its_format() {
    let folder = Folder::new();
    folder.write("other.onnx", "precious");
    symlink("other.onnx", folder.path("link.gfx")).unwrap();
    for (arguments, expected) in [
        ("run model.onnx --inputs in.safetensors -o other.onnx", ".safetensors"),
        ("run model.onnx --inputs in.safetensors -o out.NPY", ".safetensors"),
        ("grad model.onnx --wrt x -o in.safetensors", ".gf"),
        ("compile model.onnx --emit graph -o other.ONNX", ".gf"),
        ("compile model.onnx --emit dot -o graph.gf", ".dot"),
        ("compile model.onnx -o link.gfx", ".gfx"),
    ] {
        folder.fails(arguments, 1, &["cannot write", &format!("ends in {expected}")]);
    }
    folder.succeeds("compile model.onnx --emit dot -o graph.txt");
}
