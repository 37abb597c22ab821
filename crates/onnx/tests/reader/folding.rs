//! Shape arithmetic, and the dims that it becomes.

use gradfuse_ir::{DType, Graph, Op, Result, Tensor, Tensors};
use gradfuse_onnx::ModelFile;
use gradfuse_onnx::proto::{AttributeProto, DataType, GraphProto, NodeProto};

use crate::attributes::branch;
use crate::models::*;
use crate::{assert_close, assert_refused, import, open, run_on_ramp};

/// A graph of `x: f32[B, T]` in which `shape`, `b` and `t` hold its lengths. A name such as `3` or
/// `0.5` is a constant with that value.
pub fn sized(nodes: &[NodeProto]) -> GraphProto {
    let lengths = [
        node("Shape", "x", "shape", &[]),
        node("Gather", "shape 0", "b", &[]),
        node("Slice", "shape -1 99", "t", &[]),
    ];
    let nodes = [&lengths, nodes].concat();
    let names: std::collections::BTreeSet<_> = nodes.iter().flat_map(|it| &it.input).collect();
    let constants = names.into_iter().filter_map(|name| match name.parse() {
        Ok(integer) => Some(list(name, &[integer])),
        Err(_) => Some(floats(name, &[1], &[name.parse().ok()?])),
    });
    graph("B T", &nodes, &constants.collect::<Vec<_>>())
}

/// Each step is an op and its inputs, among which `n` is the result of the step before.
fn chain(steps: &[(&str, &str)]) -> Vec<NodeProto> {
    let step = |(at, &(op, inputs)): (usize, &(&str, &str))| {
        let (inputs, output) = (inputs.replace('n', &format!("n{at}")), format!("n{}", at + 1));
        let to = |dtype| [int("to", dtype as i64)];
        match op {
            "f32" => node("Cast", &inputs, &output, &to(DataType::Float)),
            "i32" => node("Cast", &inputs, &output, &to(DataType::Int32)),
            "i64" => node("Cast", &inputs, &output, &to(DataType::Int64)),
            "Fmod" => node("Mod", &inputs, &output, &[int("fmod", 1)]),
            _ => node(op, &inputs, &output, &[]),
        }
    };
    steps.iter().enumerate().map(step).collect()
}

/// Zeros whose shape is the result of the steps.
pub fn zeros(steps: &[(&str, &str)]) -> GraphProto {
    let last = node("ConstantOfShape", &format!("n{}", steps.len()), "y", &[]);
    sized(&[chain(steps), vec![last]].concat())
}

fn output_type(model: &GraphProto) -> Result<String> {
    let graph = import(model, 23)?;
    Ok(graph.ty(graph.outputs().next().unwrap().1).to_string())
}

fn live_ops(graph: &Graph) -> Vec<String> {
    let live = graph.live_nodes();
    graph.node_ids().filter(|id| live[id.index()]).map(|id| graph.op(id).name()).collect()
}

#[test]
fn arithmetic_on_lengths_gives_plain_dims() {
    let cases: [(&[_], _); _] = [
        (&[("i32", "shape"), ("i64", "n")], "B, T"),
        (&[("ReduceProd", "shape")], "B * T"),
        (&[("ReduceSum", "shape"), ("Mul", "n 2")], "2 * B + 2 * T"),
        (&[("Sub", "t 3"), ("Div", "n 2"), ("Add", "n 1")], "(T + 1) / 2 - 1"),
        (&[("Neg", "t"), ("Div", "n 4"), ("Neg", "n")], "T / 4"),
        (&[("Equal", "shape -1"), ("Where", "n 1 shape")], "B, T"),
        (&[("f32", "t"), ("Mul", "n 0.75"), ("Floor", "n"), ("i64", "n")], "(3 * T) / 4"),
        (&[("f32", "t"), ("Mul", "n 0.7"), ("Floor", "n"), ("i64", "n")], "(7 * T) / 10"),
        (&[("Pow", "t 2")], "T * T"),
        (&[("Min", "t 512")], "min(T, 512)"),
        (&[("Tile", "t 2"), ("Pad", "n pads")], "T, T, 0"),
    ];
    for (steps, dims) in cases {
        let mut model = zeros(steps);
        model.initializer.push(list("pads", &[0, 1]));
        assert_eq!(output_type(&model).unwrap(), format!("f32[{dims}]"), "{steps:?}");
    }
}

#[test]
fn folded_lengths_equal_those_of_a_run() {
    type Formula = fn(i64) -> i64;
    let cases: [(&[_], Formula); _] = [
        (&[("Sub", "5 t"), ("Div", "n 2"), ("Add", "n 9")], |t| (5 - t) / 2 + 9),
        (&[("Sub", "5 t"), ("Mod", "n 4")], |t| (5 - t).rem_euclid(4)),
        (&[("Sub", "5 t"), ("Fmod", "n 4"), ("Abs", "n")], |t| ((5 - t) % 4).abs()),
        (&[("Mod", "t -3"), ("Neg", "n")], |t| (-t).rem_euclid(3)),
        (&[("Greater", "t 4"), ("Where", "n 2 t")], |t| if t > 4 { 2 } else { t }),
        (&[("Equal", "t 3"), ("Not", "n"), ("i64", "n")], |t| (t != 3).into()),
        (&[("f32", "t"), ("Div", "n 3.0"), ("Ceil", "n"), ("i64", "n")], |t| (t + 2) / 3),
        (&[("f32", "t"), ("Sub", "4.5 n"), ("i64", "n"), ("Add", "n 9")], |t| (9 - 2 * t) / 2 + 9),
    ];
    for (steps, formula) in cases {
        for t in 0..12 {
            let y = run_on_ramp(&zeros(steps), &[1, t as usize]).unwrap();
            assert_eq!(y.shape(), [formula(t) as usize], "{steps:?} at {t}");
        }
    }
}

#[test]
fn what_no_expression_gives_is_a_computed_dim() {
    let inexact: [&[_]; _] = [
        &[("f32", "t"), ("Div", "n 3.0"), ("Mul", "n 3.0"), ("i64", "n")],
        &[("f32", "t"), ("Sqrt", "n"), ("i64", "n")],
        &[vec![("Add", "t b")], vec![("Mul", "n n"); 40]].concat(),
    ];
    for steps in inexact {
        assert!(!import(&zeros(steps), 23).unwrap().computed_dims().is_empty());
    }
}

#[test]
fn a_negative_dividend_is_truncated() {
    let steps = [("Sub", "t 3"), ("Div", "n 2"), ("Add", "n 1")];
    assert_close(&run_on_ramp(&zeros(&steps), &[1, 2]).unwrap(), "f32[1]", &[0.0]);
    let as_data = sized(&[chain(&steps), vec![node("Identity", "n3", "y", &[])]].concat());
    assert_close(&run_on_ramp(&as_data, &[1, 2]).unwrap(), "i64[1]", &[1.0]);
}

#[test]
fn a_long_chain_folds_without_recursion() {
    let steps = [vec![("f32", "t")], vec![("Neg", "n"); 20_000], vec![("i64", "n")]].concat();
    assert_eq!(output_type(&zeros(&steps)).unwrap(), "f32[T]");
}

#[test]
fn no_shape_arithmetic_is_left_to_run() {
    let model = sized(&[
        node("Concat", "t -1 b", "wanted", &[int("axis", 0)]),
        node("Reshape", "x wanted", "y", &[]),
    ]);
    assert_eq!(output_type(&model).unwrap(), "f32[T, 1, B]");
    assert_eq!(live_ops(&import(&model, 23).unwrap()), ["input", "reshape"]);
}

#[test]
fn a_range_and_an_expansion_take_open_lengths() {
    let model =
        sized(&[node("Range", "t 0 -2", "steps", &[]), node("Expand", "steps column", "y", &[])]);
    let model = GraphProto {
        initializer: [model.initializer, vec![list("column", &[2, 1])]].concat(),
        ..model
    };
    assert_close(&run_on_ramp(&model, &[1, 5]).unwrap(), "i64[2, 3]", &[5.0, 3.0, 1.0].repeat(2));
    let halves =
        sized(&[chain(&[("f32", "t")]), vec![node("Range", "1.0 n1 0.5", "y", &[])]].concat());
    assert_close(&run_on_ramp(&halves, &[1, 3]).unwrap(), "f32[4]", &[1.0, 1.5, 2.0, 2.5]);
}

#[test]
fn a_slice_of_a_table_takes_the_plainer_length_and_checks_it() {
    let mut model =
        sized(&[node("Slice", "table 0 t", "part", &[]), node("Add", "part x", "y", &[])]);
    model.initializer.push(floats("table", &[3], &[10.0, 20.0, 30.0]));
    assert_eq!(output_type(&model).unwrap(), "f32[B, T]");
    assert_close(&run_on_ramp(&model, &[1, 2]).unwrap(), "f32[1, 2]", &[10.0, 21.0]);
    assert_refused(run_on_ramp(&model, &[1, 4]), &["must match", "T = 4"]);
}

#[test]
fn a_trimmed_convolution_keeps_the_length_of_its_input() {
    let nodes = [
        node("Conv", "x w", "frames", &[ints("strides", &[2])]),
        node("Conv", "frames w", "longer", &[ints("pads", &[2, 2])]),
        node("Slice", "longer start end axis", "y", &[]),
    ];
    let weights = [
        floats("w", &[1, 1, 4], &[1.0; 4]),
        list("start", &[0]),
        list("end", &[-1]),
        list("axis", &[2]),
    ];
    assert_eq!(output_type(&graph("B 1 T", &nodes, &weights)).unwrap(), "f32[B, 1, T / 2 - 1]");
}

#[test]
fn an_input_is_fixed_through_the_ops_that_make_a_shape_of_it() {
    let mut model = zeros(&[("i64", "sizes"), ("ReduceMax", "n")]);
    model.input.push(declared("sizes", DataType::Int32, "K"));
    assert!(import(&model, 23).unwrap().has_control_flow());
    let sizes = Tensor::from_values(DType::I32, &[2], [3, 7]).unwrap();
    let imported = open(&model, 23).import(&Tensors::from([("sizes".into(), sizes)])).unwrap();
    assert_eq!(Vec::from_iter(imported.guard.values.keys()), ["sizes"]);
    let (_, y) = imported.graph.outputs().next().unwrap();
    assert_eq!(imported.graph.ty(y).to_string(), "f32[7]");
}

#[test]
fn a_weight_that_is_also_compared_stays_a_weight() {
    let nodes = [node("Greater", "2.0 0.5", "wins", &[]), node("Where", "wins x 0.0", "y", &[])];
    let graph = import(&sized(&nodes), 23).unwrap();
    assert!(
        graph
            .node_ids()
            .any(|id| graph.live_nodes()[id.index()] && matches!(graph.op(id), Op::Compare(_)))
    );
}

#[test]
fn an_if_takes_the_branch_that_shapes_choose() {
    let branches: [AttributeProto; 2] = [
        branch("then_branch", &[node("Squeeze", "x axis", "z", &[])], &[list("axis", &[1])]),
        branch("else_branch", &[node("Mul", "x w", "z", &[])], &[floats("w", &[], &[2.0])]),
    ];
    let mut model =
        sized(&[node("Equal", "t 1", "is_one", &[]), node("If", "is_one", "y", &branches)]);
    assert_close(&run_on_ramp(&model, &[1, 2]).unwrap(), "f32[1, 2]", &[0.0, 2.0]);
    assert_eq!(import(&model, 23).unwrap().weights().next().unwrap().0, "y/w");
    assert_close(&run_on_ramp(&model, &[2, 1]).unwrap(), "f32[2]", &[0.0, 1.0]);
    model.input = vec![declared("x", DataType::Float, "B 1")];
    assert_close(&run_on_ramp(&model, &[2, 1]).unwrap(), "f32[2]", &[0.0, 1.0]);
}

#[test]
fn the_last_element_of_an_open_axis_broadcasts() {
    let model = sized(&[
        node("Slice", "x -1 9223372036854775807 1", "last", &[]),
        node("Sub", "x last", "y", &[]),
    ]);
    assert_eq!(output_type(&model).unwrap(), "f32[B, T]");
    assert_close(&run_on_ramp(&model, &[1, 3]).unwrap(), "f32[1, 3]", &[-2.0, -1.0, 0.0]);
}

#[test]
fn a_variant_has_a_fixed_number_of_parts() {
    let halves = |size| {
        let split = [
            node("Squeeze", size, "size", &[]),
            node("SplitToSequence", "x size", "parts", &[int("axis", 1)]),
            node("Identity", "parts", "same", &[]),
            node("SequenceAt", "same -1", "y", &[]),
        ];
        sized(&[chain(&[("Add", "t 1"), ("Div", "n 2")]), split.into()].concat())
    };
    assert_close(&run_on_ramp(&halves("n2"), &[1, 5]).unwrap(), "f32[1, 2]", &[3.0, 4.0]);
    assert_close(&run_on_ramp(&halves("n2"), &[1, 1]).unwrap(), "f32[1, 1]", &[0.0]);
    assert_refused(import(&halves("8"), 23), &["SplitToSequence `parts`", "the number of parts"]);
    assert_close(&run_on_ramp(&halves("8"), &[1, 18]).unwrap(), "f32[1, 2]", &[16.0, 17.0]);
}

#[test]
fn a_length_that_wraps_in_i32_is_not_folded() {
    let steps =
        [("Mul", "t 4294967296"), ("Add", "n 1"), ("i32", "n"), ("i64", "n"), ("Min", "n 5")];
    let as_data = sized(&[chain(&steps), vec![node("Identity", "n5", "y", &[])]].concat());
    assert_close(&run_on_ramp(&as_data, &[1, 2]).unwrap(), "i64[1]", &[1.0]);
    assert_close(&run_on_ramp(&zeros(&steps), &[1, 2]).unwrap(), "f32[1]", &[0.0]);
}
