//! The functions that a model defines, and the limits on nesting.

use gradfuse_ir::{DType, Result, Tensor, Tensors, interpret};
use gradfuse_onnx::proto::*;
use gradfuse_onnx::{ModelFile, Onnx};
use prost::Message;

use crate::attributes::{branch, float};
use crate::models::*;
use crate::{assert_close, assert_refused};

fn opsets() -> Vec<OperatorSetIdProto> {
    // The highest counts.
    [1, 18].map(|version| OperatorSetIdProto { domain: String::new(), version }).into()
}

/// `own::name`, which gives the outputs of its last node.
fn function(name: &str, inputs: &[&str], nodes: &[NodeProto]) -> FunctionProto {
    FunctionProto {
        name: name.into(),
        domain: "own".into(),
        input: inputs.iter().map(ToString::to_string).collect(),
        output: nodes.last().unwrap().output.clone(),
        node: nodes.into(),
        opset_import: opsets(),
        ..Default::default()
    }
}

fn open(nodes: &[NodeProto], functions: Vec<FunctionProto>) -> Result<Onnx> {
    let weights = [floats("one", &[], &[1.0]), list("yes", &[1])];
    let model = ModelProto {
        graph: Some(graph("2", nodes, &weights)),
        opset_import: opsets(),
        functions,
        ..Default::default()
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, model.encode_to_vec()).unwrap();
    Onnx::open(file.path())
}

fn run(file: &Onnx) -> Tensor {
    let x = Tensor::from_values(DType::F32, &[2], [-8.0, 3.0]).unwrap();
    let graph = file.import(&Tensors::new()).unwrap().graph;
    gradfuse_ir::verify(&graph).unwrap();
    interpret(&graph, &[("x".into(), x)].into()).unwrap().remove("y").unwrap()
}

fn referring(name: &str, argument: &str) -> AttributeProto {
    AttributeProto { ref_attr_name: argument.into(), ..attribute(name, AttributeType::Float) }
}

#[test]
fn an_input_that_a_call_leaves_out_is_absent_in_branches_too() {
    let clip = |name| branch(name, &[node("Clip", "x low high", "z", &[])], &[]);
    let body = [node("If", "c", "y", &["then_branch", "else_branch"].map(clip))];
    let capped = function("Capped", &["x", "low", "high", "c"], &body);
    let file = open(&[node("own::Capped", "x  one yes", "y", &[])], vec![capped]).unwrap();
    assert_close(&run(&file), "f32[2]", &[-8.0, 1.0]);
}

#[test]
fn attributes_come_from_the_call_then_the_function_then_the_op() {
    let leak =
        function("Leak", &["x"], &[node("LeakyRelu", "x", "y", &[referring("alpha", "rate")])]);
    let with_default = FunctionProto { attribute_proto: vec![float("rate", 0.25)], ..leak.clone() };
    for (function, given, wanted) in [
        (&with_default, vec![float("rate", 0.5)], -4.0),
        (&with_default, vec![], -2.0),
        (&leak, vec![], -0.08),
    ] {
        let file = open(&[node("own::Leak", "x", "y", &given)], vec![function.clone()]).unwrap();
        assert_close(&run(&file), "f32[2]", &[wanted, 3.0]);
    }
}

#[test]
fn each_call_has_its_own_names_and_weights() {
    let body = [
        node("Constant", "", "c", &[referring("value_float", "by")]),
        node("Mul", "x c", "y", &[]),
    ];
    let twice = [
        node("own::Scale", "x", "half", &[referring("by", "factor")]),
        node("own::Scale", "half", "y", &[float("by", 10.0)]),
    ];
    let functions = vec![function("Twice", &["x"], &twice), function("Scale", &["x"], &body)];
    let file = open(&[node("own::Twice", "x", "y", &[float("factor", 0.5)])], functions).unwrap();
    assert_close(&run(&file), "f32[2]", &[-40.0, 15.0]);
    let graph = file.import(&Tensors::new()).unwrap().graph;
    let names: Vec<_> = graph.weights().map(|(name, ..)| name).collect();
    assert_eq!(names, ["y/half/c", "y/y/c", "one"]);
}

#[test]
fn an_input_may_be_left_out() {
    let bound = function("Bound", &["x", "low", "high"], &[node("Clip", "x low high", "y", &[])]);
    for (inputs, wanted) in [("x one", [1.0, 3.0]), ("x  one", [-8.0, 1.0])] {
        let file = open(&[node("own::Bound", inputs, "y", &[])], vec![bound.clone()]).unwrap();
        assert_close(&run(&file), "f32[2]", &wanted);
    }
}

#[test]
fn unsupported_ops_are_found_in_functions_and_branches() {
    let body = [node("If", "x", "y", &[branch("then_branch", &[node("Det", "x", "z", &[])], &[])])];
    let nodes = [node("own::Known", "x", "a", &[]), node("own::Unknown", "a", "y", &[])];
    let file = open(&nodes, vec![function("Known", &["x"], &body)]).unwrap();
    assert_refused(file.import(&Tensors::new()), &["Det (opset 18, first at `z`)", "own::Unknown"]);
}

#[test]
fn recursion_and_runaway_expansion_are_refused() {
    let call = |level: usize, from, to| node(&format!("own::F{level}"), from, to, &[]);
    let endless = function("F0", &["x"], &[call(0, "x", "y")]);
    assert_refused(open(&[call(0, "x", "y")], vec![endless]), &["nest", "64"]);
    let doubling = (0..40).map(|level| {
        function(
            &format!("F{level}"),
            &["x"],
            &[call(level + 1, "x", "a"), call(level + 1, "a", "y")],
        )
    });
    assert_refused(open(&[call(0, "x", "y")], doubling.collect()), &["nodes", "1000000"]);
}

#[test]
fn branches_nest_up_to_the_limit() {
    let nested = |depth| {
        let wrap = |inner, _| node("If", "yes", "y", &[branch("then_branch", &[inner], &[])]);
        open(&[(0..depth).fold(node("Neg", "x", "y", &[]), wrap)], vec![])
    };
    assert_close(&run(&nested(64).unwrap()), "f32[2]", &[8.0, -3.0]);
    assert_refused(nested(65), &["nest", "64"]);
}

#[test]
fn a_node_of_a_function_is_located_under_its_call() {
    let twice = function("Twice", &["a"], &[node("Add", "a a", "b", &[])]);
    let first = NodeProto { name: "first".into(), ..node("own::Twice", "x", "h", &[]) };
    let file = open(&[first, node("own::Twice", "h", "y", &[])], vec![twice]).unwrap();
    let graph = file.import(&Tensors::new()).unwrap().graph;
    let sources = graph.node_ids().filter_map(|id| graph.node(id).location.source.as_ref());
    assert_eq!(Vec::from_iter(sources.map(ToString::to_string)), ["first/Add b", "Twice y/Add b"]);
}
