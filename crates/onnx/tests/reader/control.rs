//! Loops, branches and lengths that data decides.

use gradfuse_ir::{DType, Tensor};
use gradfuse_onnx::proto::{AttributeProto, AttributeType, DataType, GraphProto};
use prost::Message;

use crate::attributes::branch;
use crate::models::*;
use crate::{assert_close, assert_refused, run, run_variant, try_run};

#[test]
fn a_loop_with_the_greatest_count_ends_on_its_data() {
    let nodes = [node("Add", "v v", "twice", &[]), node("Less", "twice limit", "goes_on", &[])];
    let float = |name| declared(name, DataType::Float, "");
    let body = GraphProto {
        input: vec![
            declared("i", DataType::Int64, ""),
            declared("c", DataType::Bool, ""),
            float("v"),
        ],
        output: vec![declared("goes_on", DataType::Bool, ""), float("twice"), float("v")],
        ..graph("", &nodes, &[])
    };
    let body = AttributeProto {
        g: body.encode_to_vec().into(),
        ..attribute("body", AttributeType::Graph)
    };
    let weights = [list("most", &[i64::MAX]), floats("limit", &[], &[10.0])];
    let outputs =
        run(&graph("", &[node("Loop", "most  x", "y all", &[body])], &weights), 17, &[], &[3.0]);
    assert_close(&outputs["y"], "f32[]", &[12.0]);
    assert_close(&outputs["all"], "f32[2]", &[3.0, 6.0]);
}

#[test]
fn a_computed_length_is_taken_not_to_be_squeezed_away() {
    let branches = [
        branch("then_branch", &[node("Squeeze", "kept zero", "z", &[])], &[]),
        branch("else_branch", &[node("Identity", "kept", "z", &[])], &[]),
    ];
    let nodes = [
        node("Cast", "x", "keep", &[int("to", DataType::Bool as i64)]),
        node("Compress", "x keep", "kept", &[]),
        node("Shape", "kept", "n", &[]),
        node("Equal", "n one", "is_one", &[]),
        node("If", "is_one", "y", &branches),
    ];
    let model = graph("N", &nodes, &[list("zero", &[0]), list("one", &[1])]);
    assert_close(&run(&model, 17, &[3], &[5.0, 0.0, 7.0])["y"], "f32[2]", &[5.0, 7.0]);
    assert_refused(try_run(&model, 17, &[2], &[5.0, 0.0]), &["If `y`", "data decides"]);
}

#[test]
fn a_short_range_may_lie_past_the_limit_of_a_length() {
    let nodes = [node("Add", "x three", "end", &[]), node("Range", "x end one", "y", &[])];
    let mut model = graph("", &nodes, &[list("three", &[3]), list("one", &[1])]);
    model.input = vec![declared("x", DataType::Int64, "1")];
    let integers =
        |values: &[i64]| Tensor::from_values(DType::I64, &[values.len()], values.to_vec()).unwrap();
    let far = 1 << 60;
    let outputs = run_variant(&model, 17, &[("x".into(), integers(&[far]))].into()).unwrap();
    assert_eq!(outputs["y"], integers(&[far, far + 1, far + 2]));
}
