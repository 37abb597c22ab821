//! Inputs, names, and the refusal of what cannot be read.

use gradfuse_ir::{DType, Tensor, Tensors};
use gradfuse_onnx::proto::{DataType, GraphProto, NodeProto};
use gradfuse_onnx::{ModelFile, Onnx};

use crate::attributes::branch;
use crate::models::*;
use crate::{assert_close, assert_refused, import, open, run_on_ramp};

fn sliced_by_input() -> GraphProto {
    let nodes = [node("Identity", "end", "alias", &[]), node("Slice", "x start alias", "y", &[])];
    let mut model = graph("9", &nodes, &[list("start", &[2])]);
    model.input.push(declared("end", DataType::Int64, "1"));
    model
}

#[test]
fn unnamed_dims_are_fresh_symbols_and_declared_outputs_are_ignored() {
    let graph = import(&graph("_ -1 x_0 3", &[node("Relu", "x", "y", &[])], &[]), 14).unwrap();
    let (_, y) = graph.outputs().next().unwrap();
    assert_eq!(graph.ty(y).to_string(), "f32[x_0_, x_1, x_0, 3]");
}

#[test]
fn an_input_that_decides_a_shape_becomes_a_constant_if_it_is_offered() {
    let end =
        |dtype| Tensors::from([("end".into(), Tensor::from_values(dtype, &[1], [6]).unwrap())]);
    let file = open(&sliced_by_input(), 13);
    let imported = file.import(&end(DType::I64)).unwrap();
    let graph = &imported.graph;
    assert_eq!(Vec::from_iter(imported.guard.values.keys()), ["end"]);
    assert_eq!(graph.inputs().map(|(name, _)| name).collect::<Vec<_>>(), ["x"]);
    assert_eq!(graph.ty(graph.outputs().next().unwrap().1).to_string(), "f32[4]");
    assert!(file.import(&Tensors::new()).unwrap().graph.has_control_flow());
}

#[test]
fn every_unsupported_op_is_listed_at_once() {
    let nodes = [
        node("Det", "x", "a", &[]),
        node("acme::Relu", "a w", "b", &[]),
        node("Det", "b", "c", &[]),
        node("Gelu", "c", "y", &[]),
    ];
    let model = graph("2 2", &nodes, &[floats("w", &[1], &[1.0])]);
    assert_refused(import(&model, 13), &["Det", "acme::Relu", "Gelu (opset 13"]);
    let summary = open(&model, 13).summary();
    assert_eq!(summary.unsupported_ops.len(), 3);
    assert_eq!(summary.op_counts["Det"], 2);
    assert_eq!(summary.weights[0].users, ["acme::Relu `b`"]);
}

#[test]
fn mistakes_name_the_node() {
    for (mistake, word) in [
        (node("Add", "x missing", "y", &[]), "`missing`"),
        (node("Add", "x", "y", &[]), "position 1"),
        (node("Add", "x w", "y", &[]), "f32[3] and f32[2]"),
        (node("Relu", "x x", "y", &[]), "at most 1 inputs"),
        (node("Relu", "x", "y z", &[]), "at most 1 outputs"),
        (node("Relu", "w", "x", &[]), "twice"),
        (node("Relu", "y", "y", &[]), "depends on itself"),
        (node("Relu", "x", "y", &[int("leak", 1)]), "`leak`"),
        (node("Softmax", "x", "y", &[ints("axis", &[0])]), "`axis`"),
        (node("Cast", "x", "y", &[int("to", DataType::Uint32 as i64)]), "uint32"),
    ] {
        let nodes = [NodeProto { name: "block/7".into(), ..mistake }];
        let model = graph("3", &nodes, &[floats("w", &[2], &[0.0; 2])]);
        assert_refused(import(&model, 20), &["`block/7`", word]);
    }
}

#[test]
fn nodes_may_come_in_any_order() {
    let branches =
        ["then_branch", "else_branch"].map(|it| branch(it, &[node("Neg", "a", "z", &[])], &[]));
    let nodes = [
        node("Add", "b a", "c", &[]),
        node("If", "yes", "b", &branches),
        node("Add", "x x", "a", &[int("__note", 1)]),
        node("Sub", "c a", "y", &[]),
    ];
    let y = run_on_ramp(&graph("2", &nodes, &[list("yes", &[1])]), &[2]).unwrap();
    assert_close(&y, "f32[2]", &[0.0, -2.0]);
}

#[test]
fn a_weight_in_a_branch_keeps_clear_of_the_names_outside() {
    let add = |name| branch(name, &[node("Add", "x w", "z", &[])], &[floats("w", &[], &[1.0])]);
    let nodes = [
        node("If", "yes", "u", &["then_branch", "else_branch"].map(add)),
        node("Add", "u u/w", "y", &[]),
    ];
    let model = graph("1", &nodes, &[list("yes", &[1]), floats("u/w", &[], &[2.0])]);
    let graph = import(&model, 23).unwrap();
    assert_eq!(Vec::from_iter(graph.weights().map(|it| it.0)), ["u/w_", "u/w"]);
}

#[test]
fn a_rank_past_the_limit_is_refused() {
    let model = graph(&"1 ".repeat(17), &[node("Relu", "x", "y", &[])], &[]);
    assert_refused(import(&model, 14), &["input `x`", "rank 17", "16"]);
}

#[test]
fn truncated_and_damaged_files_never_panic() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    save(&sliced_by_input(), 13, &path);
    let whole = std::fs::read(&path).unwrap();
    let read = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        Onnx::open(&path).map(|file| file.summary())
    };
    assert_refused(read(b"<!DOCTYPE html>"), &["not an ONNX model"]);
    // The opsets come last, and a file that ends after the first of them is a valid one.
    for length in 0..whole.len() - 16 {
        assert_refused(read(&whole[..length]), &["truncated"]);
    }
    let damaged = (0..whole.len()).flat_map(|at| [0, 1, 0x7f, 0xff].map(|byte| (at, byte)));
    let survivors = damaged
        .filter(|&(at, byte)| read(&[&whole[..at], &[byte], &whole[at + 1..]].concat()).is_ok());
    assert!(survivors.count() > 0);
}
