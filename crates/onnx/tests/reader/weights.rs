//! The ways in which a file holds weights.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use gradfuse_ir::{Result, Tensor, Tensors};
use gradfuse_onnx::proto::*;
use gradfuse_onnx::{ModelFile, Onnx};

use crate::models::*;
use crate::{assert_close, assert_refused, import, run};

fn giving(weight: TensorProto) -> GraphProto {
    graph("1", &[node("Identity", "w", "y", &[])], &[weight])
}

#[test]
fn typed_lists_hold_each_dtype() {
    let empty = |data_type| empty_tensor("w", data_type, &[2]);
    for (weight, ty) in [
        (TensorProto { float_data: vec![0.0, 1.0], ..empty(DataType::Float) }, "f32[2]"),
        (TensorProto { double_data: vec![0.0, 1.0], ..empty(DataType::Double) }, "f64[2]"),
        (TensorProto { int32_data: vec![0, 0x3c00], ..empty(DataType::Float16) }, "f16[2]"),
        (TensorProto { int32_data: vec![0, 0x3f80], ..empty(DataType::Bfloat16) }, "bf16[2]"),
        (TensorProto { int32_data: vec![0, 1], ..empty(DataType::Int32) }, "i32[2]"),
        (TensorProto { int32_data: vec![0, 1], ..empty(DataType::Bool) }, "bool[2]"),
    ] {
        assert_close(&run(&giving(weight), 13, &[1], &[0.0])["y"], ty, &[0.0, 1.0]);
    }
}

#[test]
fn constants_and_initializers_listed_as_inputs_are_weights() {
    let t = Some(floats("useless", &[], &[2.0]).into());
    let value = AttributeProto { t, ..attribute("value", AttributeType::Tensor) };
    let nodes = [node("Constant", "", "c", &[value]), node("Sum", "x w c", "y", &[])];
    let mut model = graph("1", &nodes, &[floats("w", &[1], &[5.0]), floats("idle", &[], &[0.0])]);
    model.input.push(declared("w", DataType::Float, "1"));
    let graph = import(&model, 13).unwrap();
    assert_eq!(graph.weights().map(|(name, ..)| name).collect::<Vec<_>>(), ["w", "c", "idle"]);
    assert_close(&run(&model, 13, &[1], &[1.0])["y"], "f32[1]", &[8.0]);
}

#[test]
fn data_must_fill_the_shape() {
    for dims in [&[3][..], &[-2], &[i64::MAX, i64::MAX]] {
        assert_refused(import(&giving(floats("w", dims, &[1.0, 2.0])), 13), &["weight `w`"]);
    }
}

/// Saves a model whose weight is the second float of the file `location`.
fn save_external(path: &Path, location: &str) {
    let entry = |(key, value): (&str, &str)| StringStringEntryProto {
        key: key.into(),
        value: value.into(),
    };
    let weight = TensorProto {
        external_data: [("location", location), ("offset", "4")].map(entry).into(),
        data_location: DataLocation::External.into(),
        ..empty_tensor("w", DataType::Float, &[1])
    };
    save(&giving(weight), 13, path);
}

fn write_floats(path: &Path, values: &[f32]) {
    fs::write(path, floats("", &[], values).raw_data).unwrap();
}

fn only_weight(model: &Path) -> Result<Tensor> {
    let graph = Onnx::open(model)?.import(&Tensors::new())?.graph;
    Ok(graph.weights().next().unwrap().1.clone())
}

#[test]
fn external_data_stays_inside_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside.bin"));
    fs::create_dir_all(folder.join("data")).unwrap();
    write_floats(&outside, &[1.0, 2.0]);
    write_floats(&folder.join("data/inside.bin"), &[3.0, 4.0]);
    write_floats(&folder.join("short.bin"), &[5.0]);
    symlink(&outside, folder.join("link.bin")).unwrap();
    let read = |location| {
        save_external(&folder.join("m.onnx"), location);
        only_weight(&folder.join("m.onnx"))
    };
    assert_close(&read("data/inside.bin").unwrap(), "f32[1]", &[4.0]);
    for location in ["../outside.bin", outside.to_str().unwrap(), "link.bin"] {
        assert_refused(read(location), &[location, "inside the model's folder"]);
    }
    assert_refused(read("short.bin"), &["short.bin", "8 bytes, got 4"]);
    assert_refused(read("absent.bin"), &["weight `w`", "absent.bin"]);
}

#[test]
fn a_model_in_a_hugging_face_cache_loads() {
    let root = tempfile::tempdir().unwrap();
    let (blobs, snapshot) = (root.path().join("blobs"), root.path().join("snapshots/main"));
    fs::create_dir_all(&blobs).and_then(|()| fs::create_dir_all(&snapshot)).unwrap();
    save_external(&blobs.join("1a"), "model.onnx_data");
    write_floats(&blobs.join("2b"), &[1.0, 2.0]);
    symlink("../../blobs/1a", snapshot.join("model.onnx")).unwrap();
    symlink("../../blobs/2b", snapshot.join("model.onnx_data")).unwrap();
    assert_close(&only_weight(&snapshot.join("model.onnx")).unwrap(), "f32[1]", &[2.0]);
}

#[test]
fn every_variant_has_the_weights_that_were_there_at_the_opening() {
    let folder = tempfile::tempdir().unwrap();
    let [model, data, newer] = ["m.onnx", "data", "newer"].map(|it| folder.path().join(it));
    save_external(&model, "data");
    write_floats(&data, &[1.0, 2.0]);
    let file = Onnx::open(&model).unwrap();
    write_floats(&newer, &[3.0, 4.0]);
    fs::rename(newer, data).unwrap();
    let graph = file.import(&Tensors::new()).unwrap().graph;
    assert_close(graph.weights().next().unwrap().1, "f32[1]", &[2.0]);
}
