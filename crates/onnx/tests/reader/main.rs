//! Tests of the ONNX reader, on files that they write.

mod attributes;
mod control;
mod folding;
mod functions;
mod indexing;
mod layers;
mod models;
mod nonsense;
mod ops;
mod structure;
mod variants;
mod weights;

use gradfuse_ir::{DType, Graph, Result, Tensor, Tensors, given, interpret, verify};
use gradfuse_onnx::proto::GraphProto;
use gradfuse_onnx::{Fixed, ModelFile, Onnx};

fn open(graph: &GraphProto, opset: i64) -> Onnx {
    let file = tempfile::NamedTempFile::new().unwrap();
    models::save(graph, opset, file.path());
    Onnx::open(file.path()).unwrap()
}

fn import(graph: &GraphProto, opset: i64) -> Result<Graph> {
    let graph = open(graph, opset).import(&Tensors::new())?.graph;
    verify(&graph).map(|()| graph)
}

fn run(graph: &GraphProto, opset: i64, shape: &[usize], x: &[f64]) -> Tensors {
    try_run(graph, opset, shape, x).unwrap()
}

fn try_run(graph: &GraphProto, opset: i64, shape: &[usize], x: &[f64]) -> Result<Tensors> {
    let x = Tensor::from_values(DType::F32, shape, x.iter().copied()).unwrap();
    run_variant(graph, opset, &[("x".into(), x)].into())
}

fn run_variant(graph: &GraphProto, opset: i64, inputs: &Tensors) -> Result<Tensors> {
    let variant = open(graph, opset).import_for(&Fixed::default(), &given(inputs))?;
    assert!(variant.guard.holds(&given(inputs))?);
    verify(&variant.graph)?;
    interpret(&variant.graph, inputs)
}

/// The output `y` for an input that counts up from 0.
fn run_on_ramp(graph: &GraphProto, shape: &[usize]) -> Result<Tensor> {
    let ramp: Vec<_> = (0..shape.iter().product::<usize>()).map(|n| n as f64).collect();
    Ok(try_run(graph, 23, shape, &ramp)?.remove("y").unwrap())
}

#[track_caller]
fn assert_close(tensor: &Tensor, ty: &str, wanted: &[f64]) {
    assert_eq!(tensor.ty().to_string(), ty);
    assert_eq!(tensor.len(), wanted.len());
    let is_close = tensor.values().zip(wanted).all(|(a, b)| (a.as_f64() - b).abs() < 1e-4);
    assert!(is_close, "expected {wanted:?}, got {tensor:?}");
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} not all in: {message}");
}
