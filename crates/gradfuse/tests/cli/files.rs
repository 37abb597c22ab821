//! Files as users really have them.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use safetensors::tensor::{Dtype, TensorView};

use crate::models::{floats, graph, node, save};
use crate::{Folder, assert_holds, tensor};

#[test]
fn npy_files_may_have_either_order_of_axes_and_of_bytes() {
    let folder = Folder::new();
    let columns = [1.0f32, 3.0, 5.0, 2.0, 4.0, 6.0];
    let rows = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
    for (descr, fortran, data) in [
        ("<f4", false, rows.map(f32::to_le_bytes)),
        ("<f4", true, columns.map(f32::to_le_bytes)),
        (">f4", false, rows.map(f32::to_be_bytes)),
        (">f4", true, columns.map(f32::to_be_bytes)),
    ] {
        folder.write_npy("x.npy", descr, fortran, "3, 2", data.as_flattened());
        let outputs = folder.outputs("model.onnx --inputs in.safetensors --input x=x.npy");
        assert_eq!(outputs["y"], tensor(&[3, 2], &[2.5, 6.5, 6.5, 12.5, 10.5, 18.5]));
    }
}

#[test]
fn short_integers_come_from_npy_and_go_to_safetensors() {
    let folder = Folder::new();
    for (dtype, descr, data, wanted) in [
        ("i8", "|i1", &[200][..], -55i64),
        ("u8", "|u1", &[200], 201),
        ("i16", ">i2", &[255, 0], -255),
        ("u16", "<u2", &[0, 255], 65281),
    ] {
        folder.write("next.gf", format!("gradfuse 1\ninput x: {dtype}[N]\noutput y = x + 1"));
        folder.write_npy("x.npy", descr, false, "1,", data);
        let wanted = gradfuse::Tensor::from_values(dtype.parse().unwrap(), &[1], [wanted]);
        assert_eq!(folder.outputs("next.gf --input x=x.npy")["y"], wanted.unwrap());
    }
}

#[test]
fn bad_npy_files_are_refused() {
    let folder = Folder::new();
    for (descr, shape, word) in [
        ("<f4", "3, 2", "24 bytes, got 8"),
        ("<u4", "1, 2", "u4"),
        ("<f4", "4294967296, 4294967296, 2", "x.npy"),
        ("<f4", "-1, 2", "x.npy"),
    ] {
        folder.write_npy("x.npy", descr, false, shape, &[0; 8]);
        folder.fails("run model.onnx --input x=x.npy", 1, &[word]);
    }
    folder.write("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{}");
    folder.fails("run model.onnx --input x=x.npy", 1, &["header", "4294967295"]);
}

#[test]
fn an_unsupported_tensor_matters_only_if_it_is_an_input() {
    let folder = Folder::new();
    folder.write_npy("x.npy", "<f4", false, "1, 2", &[0; 8]);
    for name in ["image", "x"] {
        let view = TensorView::new(Dtype::U32, vec![1], &[0; 4]).unwrap();
        folder.write(&format!("{name}.st"), safetensors::serialize([(name, view)], None).unwrap());
        folder.succeeds(&format!("run model.onnx --inputs {name}.st --input x=x.npy"));
    }
    folder.fails("run model.onnx --inputs x.st", 1, &["x.st", "`x`", "U32"]);
}

#[test]
fn extensions_have_any_case_and_text_any_line_ending() {
    let folder = Folder::new();
    fs::rename(folder.path("model.onnx"), folder.path("MODEL.ONNX")).unwrap();
    let text = folder.succeeds("compile MODEL.ONNX --emit graph");
    let wanted = folder.outputs("MODEL.ONNX --inputs in.safetensors");
    for ending in ["\r\n", "\r"] {
        let text = format!("\u{feff}# A comment\n\n{text}").replace('\n', ending);
        folder.write("model.Gf", &text);
        assert_eq!(folder.outputs("model.Gf --inputs in.safetensors"), wanted);
        folder.write("wrong.gf", text.replacen("input", "?", 1));
        folder.fails("inspect wrong.gf", 1, &["wrong.gf:4:1:"]);
    }
}

#[test]
fn large_weights_go_beside_the_text_and_must_stay_there() {
    let folder = Folder::new();
    let weights = [floats("w", &[5000, 1, 1], &[3.0; 5000])];
    let model = graph("N 2", &[node("Mul", "x w", "y", &[])], &weights);
    save(&model, 13, &folder.path("model.onnx"));
    fs::create_dir(folder.path("sub")).unwrap();
    folder.fails("grad model.onnx --wrt x -o sub", 1, &["directory"]);
    folder.succeeds("grad model.onnx --wrt x -o sub/grad.gf");
    folder.fails("grad sub/grad.gf --wrt w -o sub/grad.GF", 1, &["grad.weights", "would replace"]);
    let over_weights = "run sub/grad.gf -o sub/grad.weights.safetensors";
    folder.fails(over_weights, 1, &["would replace"]);
    let beside = gradfuse::read_safetensors(folder.path("sub/grad.weights.safetensors")).unwrap();
    assert!(beside.values().eq([&tensor(&[5000, 1, 1], &[3.0; 5000])]));
    assert_holds(&folder.succeeds("inspect sub/grad.gf"), &["w: f32[5000, 1, 1]"]);

    let text = fs::read_to_string(folder.path("sub/grad.gf")).unwrap();
    assert!(text.len() < 5000);
    folder.write("sub/escape.gf", text.replace("grad.weights", "../in"));
    folder.fails("inspect sub/escape.gf", 1, &["../in.safetensors", "inside the model's folder"]);
}

#[test]
fn a_replaced_output_keeps_its_link_and_its_privacy() {
    let folder = Folder::new();
    folder.write("real.dot", "old");
    fs::set_permissions(folder.path("real.dot"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink("real.dot", folder.path("link.dot")).unwrap();
    folder.succeeds("compile model.onnx --emit dot -o link.dot");
    assert!(folder.path("link.dot").is_symlink());
    assert_holds(&fs::read_to_string(folder.path("real.dot")).unwrap(), &["digraph"]);
    assert_eq!(folder.path("real.dot").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_output_may_be_a_pipe() {
    let printed = Folder::new().succeeds("compile model.onnx --emit dot -o /dev/fd/1");
    assert_holds(&printed, &["digraph"]);
}
