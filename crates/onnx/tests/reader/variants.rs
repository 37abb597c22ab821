//! Files that mean different graphs for different runs, and the guards that tell those apart.

use gradfuse_ir::{DType, Guard, Tensor, Tensors, given};
use gradfuse_onnx::proto::{DataType, GraphProto};
use gradfuse_onnx::{Fixed, ModelFile};

use crate::attributes::{branch, text};
use crate::folding::{sized, zeros};
use crate::models::*;
use crate::{assert_close, assert_refused, import, open, run_on_ramp, run_variant};

fn ones(shapes: &[(&str, &[usize])]) -> Tensors {
    let one = |shape: &[usize]| {
        Tensor::from_values(DType::F32, shape, vec![1.0; shape.iter().product()]).unwrap()
    };
    shapes.iter().map(|&(name, shape)| (name.into(), one(shape))).collect()
}

/// How many variants serve `x: f32[1, T]` up to this length. Each must give `y` the `wanted` one.
fn count_variants(model: &GraphProto, longest: usize, wanted: impl Fn(usize) -> usize) -> usize {
    let (file, mut variants) = (open(model, 23), Vec::<(Guard, _)>::new());
    for t in 0..=longest {
        let inputs = ones(&[("x", &[1, t])]);
        let holds = |guard: &Guard| guard.holds(&given(&inputs)).unwrap();
        if !variants.iter().any(|it| holds(&it.0)) {
            let variant = file.import_for(&Fixed::default(), &given(&inputs)).unwrap();
            variants.push((variant.guard, variant.graph));
        }
        let [(_, graph)] = Vec::from_iter(variants.iter().filter(|it| holds(&it.0)))[..] else {
            panic!("not exactly one guard holds for T = {t}");
        };
        let y = &gradfuse_ir::interpret(graph, &inputs).unwrap()["y"];
        assert_eq!(y.len(), wanted(t), "T = {t}");
    }
    variants.len()
}

#[test]
fn one_fact_makes_two_variants() {
    let frames = zeros(&[("Sub", "t 40"), ("Div", "n 16"), ("Add", "n 3")]);
    assert_eq!(count_variants(&frames, 200, |t| ((t as i64 - 40) / 16 + 3) as usize), 2);
    let squeezed = sized(&[node("Squeeze", "x", "y", &[])]);
    assert_eq!(count_variants(&squeezed, 200, |t| t), 2);
}

#[test]
fn a_scaled_length_is_rounded_as_a_run_would() {
    // The last three are too far from their fractions to be sure of a whole product.
    for (factor, most) in [(0.7f32, 1), (0.9, 1), (1.1, 1), (0.3, 22), (1.3, 22), (0.6, 42)] {
        for (op, round) in [("Floor", f32::floor as fn(_) -> _), ("Ceil", f32::ceil)] {
            let scaling = format!("n {factor}");
            let model = zeros(&[("f32", "t"), ("Mul", &scaling), (op, "n"), ("i64", "n")]);
            let count = count_variants(&model, 200, |t| round(t as f32 * factor) as usize);
            assert!(count <= most, "{op} of T * {factor} has {count} variants");
        }
    }
}

#[test]
fn a_factor_that_is_too_high_matters_unless_the_product_is_rounded_down() {
    let scaled = |op| zeros(&[("f32", "t"), ("Mul", "n 0.3"), (op, "n"), ("i64", "n")]);
    assert_eq!(count_variants(&scaled("Floor"), 200, |t| (t as f32 * 0.3) as usize), 1);
    count_variants(&scaled("Round"), 100, |t| (t as f32 * 0.3).round_ties_even() as usize);
}

#[test]
fn a_shape_that_is_no_expression_takes_one_variant() {
    let root = zeros(&[("f32", "t"), ("Sqrt", "n"), ("i64", "n")]);
    assert_eq!(count_variants(&root, 9, usize::isqrt), 1);
}

#[test]
fn an_open_dim_that_is_1_broadcasts() {
    let cases = [
        node("Add", "x z", "y", &[]),
        node("MatMul", "x z", "y", &[]),
        node("Einsum", "x z", "y", &[text("equation", "bij,bjk->bik")]),
    ];
    for case in cases {
        let mut model = graph("N 2 2", &[case], &[]);
        model.input.push(declared("z", DataType::Float, "M 2 2"));
        let run = |n, m| run_variant(&model, 23, &ones(&[("x", &[n, 2, 2]), ("z", &[m, 2, 2])]));
        for (n, m, both) in [(3, 3, 3), (1, 3, 3), (3, 1, 3), (1, 1, 1), (0, 1, 0)] {
            let ty = format!("f32[{both}, 2, 2]");
            assert_close(&run(n, m).unwrap()["y"], &ty, &vec![2.0; 4 * both]);
        }
        assert_refused(run(2, 3), &["must match", "M = 3", "N = 2"]);
    }
}

#[test]
fn a_branch_that_cannot_type_check_fails_only_a_run_that_takes_it() {
    let branches = [
        branch("then_branch", &[node("Neg", "x", "z", &[])], &[]),
        branch("else_branch", &[node("Transpose", "x", "z", &[ints("perm", &[2, 1, 0])])], &[]),
    ];
    let model = sized(&[node("Equal", "t 1", "is_one", &[]), node("If", "is_one", "y", &branches)]);
    assert_close(&run_on_ramp(&model, &[2, 1]).unwrap(), "f32[2, 1]", &[0.0, -1.0]);
    assert_refused(run_on_ramp(&model, &[1, 2]), &["else_branch", "Transpose `z`"]);
    let general = import(&model, 23).unwrap();
    assert!(gradfuse_ir::interpret(&general, &ones(&[("x", &[3, 1])])).is_ok());
    assert_refused(
        gradfuse_ir::interpret(&general, &ones(&[("x", &[3, 2])])),
        &["If `y`", "T = 2"],
    );
}

#[test]
fn a_computed_length_of_0_copies_one_of_the_operand() {
    let model = sized(&[
        node("Div", "t 4", "quarter", &[]),
        node("Concat", "quarter -1", "wanted", &[int("axis", 0)]),
        node("Reshape", "x wanted", "y", &[]),
    ]);
    assert_eq!(run_on_ramp(&model, &[3, 8]).unwrap().shape(), [2, 12]);
    assert_eq!(run_on_ramp(&model, &[3, 2]).unwrap().shape(), [3, 2]);
    assert_eq!(run_on_ramp(&model, &[3, 0]).unwrap().shape(), [3, 0]);
}

#[test]
fn the_step_of_a_range_may_be_open() {
    let model = sized(&[node("Sub", "t 3", "step", &[]), node("Range", "0 6 step", "y", &[])]);
    assert_close(&run_on_ramp(&model, &[1, 5]).unwrap(), "i64[3]", &[0.0, 2.0, 4.0]);
    assert_close(&run_on_ramp(&model, &[1, 2]).unwrap(), "i64[0]", &[]);
    assert_refused(run_on_ramp(&model, &[1, 3]), &["must not be 0"]);
}

#[test]
fn lengths_stay_small_however_often_an_axis_is_cut_and_joined() {
    let mut nodes = vec![node("Identity", "x", "x0", &[])];
    for layer in 0..100 {
        let named = |text: &str| text.replace('#', &layer.to_string());
        nodes.extend([
            node("Slice", &named("x# 0 1 1"), &named("first#"), &[]),
            node("Slice", &named("x# -1 9223372036854775807 1"), &named("last#"), &[]),
            node("Concat", &named("last# x# first#"), &named("wide#"), &[int("axis", 1)]),
            node("Slice", &named("wide# 0 -2 1"), &format!("x{}", layer + 1), &[]),
        ]);
    }
    nodes.push(node("Identity", "x100", "y", &[]));
    let model = sized(&nodes);
    let graph = import(&model, 23).unwrap();
    assert!(graph.ty(graph.outputs().next().unwrap().1).to_string().len() < 400);
    assert_close(&run_on_ramp(&model, &[1, 3]).unwrap(), "f32[1, 3]", &[2.0, 0.0, 1.0]);
    assert_close(&run_on_ramp(&model, &[1, 0]).unwrap(), "f32[1, 0]", &[]);
}

#[test]
fn a_bound_or_a_scale_whose_open_length_is_1_broadcasts() {
    for (op, wanted) in [("Clip", 1.0), ("LayerNormalization", 0.0), ("RMSNormalization", 1.0)] {
        let mut model = graph("N", &[node(op, "x z", "y", &[])], &[]);
        model.input.push(declared("z", DataType::Float, "M"));
        let outputs = run_variant(&model, 23, &ones(&[("x", &[3]), ("z", &[1])])).unwrap();
        assert_close(&outputs["y"], "f32[3]", &[wanted; 3]);
    }
}
