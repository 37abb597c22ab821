//! What each family of ops computes, across the opsets in which it changed.

use gradfuse_ir::{DType, Tensor, Tensors, interpret};
use gradfuse_onnx::proto::{AttributeProto, DataType};

use crate::attributes::{float, text};
use crate::models::*;
use crate::{assert_close, assert_refused, import, run, run_on_ramp};

const SIX: [f64; 6] = [1.0, 2.0, 3.0, 4.0, 6.0, 8.0];

#[test]
fn a_norm_in_nine_ops_equals_layer_normalization() {
    let last = [ints("axes", &[-1])];
    let nine = [
        node("ReduceMean", "x", "mean", &last),
        node("Sub", "x mean", "centred", &[]),
        node("Pow", "centred two", "squares", &[]),
        node("ReduceMean", "squares", "variance", &last),
        node("Add", "variance epsilon", "padded", &[]),
        node("Sqrt", "padded", "deviation", &[]),
        node("Div", "centred deviation", "standard", &[]),
        node("Mul", "standard w", "scaled", &[]),
        node("Add", "scaled b", "y", &[]),
    ];
    let weights = [
        floats("two", &[], &[2.0]),
        floats("epsilon", &[], &[1e-5]),
        floats("w", &[3], &[1.0, 2.0, 3.0]),
        floats("b", &[3], &[0.0, 0.5, 0.0]),
    ];
    let one = [node("LayerNormalization", "x w b", "y", &[])];
    for nodes in [&nine[..], &one] {
        let y = &run(&graph("B 3", nodes, &weights), 17, &[2, 3], &SIX)["y"];
        assert_close(y, "f32[2, 3]", &[-1.22474, 0.5, 3.67421, -1.22474, 0.5, 3.67423]);
    }
}

#[test]
fn layer_normalization_can_skip_its_mean() {
    let nodes = [node("LayerNormalization", "x w", "y  inverse", &[])];
    let outputs = run(&graph("2 3", &nodes, &[floats("w", &[3], &[1.0; 3])]), 17, &[2, 3], &SIX);
    assert_close(&outputs["inverse"], "f32[2, 1]", &[1.22474, 0.61237]);
}

#[test]
fn group_normalization_scales_groups_in_opset_18_and_channels_in_21() {
    let nodes = [node("GroupNormalization", "x w b", "y", &[int("num_groups", 2)])];
    let model =
        graph("1 4", &nodes, &[floats("w", &[2], &[1.0, 3.0]), floats("b", &[2], &[0.0; 2])]);
    let y = &run(&model, 18, &[1, 4], &[0.0, 4.0, 9.0, 1.0])["y"];
    assert_close(y, "f32[1, 4]", &[-1.0, 1.0, 3.0, -3.0]);
    assert_refused(import(&model, 21), &["GroupNormalization `y`", "scale", "2 and 4"]);
}

#[test]
fn batch_normalization_trains_or_uses_its_running_statistics() {
    let weights = [("w", 2.0), ("b", 1.0), ("m", 10.0), ("v", 4.0)];
    let weights = weights.map(|(name, value)| floats(name, &[1], &[value]));
    let outputs = |names, training| {
        let nodes =
            [node("BatchNormalization", "x w b m v", names, &[int("training_mode", training)])];
        run(&graph("N 1", &nodes, &weights), 15, &[2, 1], &[0.0, 6.0])
    };
    assert_close(&outputs("y", 0)["y"], "f32[2, 1]", &[-9.0, -3.0]);
    let trained = outputs("y mean variance", 1);
    assert_close(&trained["y"], "f32[2, 1]", &[-1.0, 3.0]);
    assert_close(&trained["mean"], "f32[1]", &[9.3]);
    assert_close(&trained["variance"], "f32[1]", &[4.5]);
}

#[test]
fn softmax_flattens_before_opset_13() {
    let model = graph("1 2 2", &[node("Softmax", "x", "y", &[int("axis", 1)])], &[]);
    for (opset, share) in [(11, 0.25), (13, 0.5)] {
        assert_close(&run(&model, opset, &[1, 2, 2], &[7.0; 4])["y"], "f32[1, 2, 2]", &[share; 4]);
    }
}

#[test]
fn ctc_of_uniform_scores_counts_alignments() {
    let nodes = [node("gradfuse::CTCLoss", "x labels frames lengths", "y", &[int("blank", -1)])];
    let mut model = graph("1 3 2", &nodes, &[list("frames", &[3]), list("lengths", &[1])]);
    model.initializer.push(list("labels", &[0]));
    model.initializer[2].dims = vec![1, 1];
    assert_close(&run(&model, 23, &[1, 3, 2], &[0.0; 6])["y"], "f32[1]", &[(8.0f64 / 6.0).ln()]);
}

#[test]
fn reductions_read_no_axes_as_all_or_as_none() {
    let reduced = |op, inputs, attributes: &[_]| {
        let model = graph("2 3", &[node(op, inputs, "y", attributes)], &[list("axes", &[0])]);
        run(&model, 18, &[2, 3], &SIX).remove("y").unwrap()
    };
    assert_close(&reduced("ReduceSum", "x", &[]), "f32[1, 1]", &[24.0]);
    assert_close(&reduced("ReduceMax", "x", &[int("noop_with_empty_axes", 1)]), "f32[2, 3]", &SIX);
    assert_close(&reduced("ReduceMin", "x axes", &[int("keepdims", 0)]), "f32[3]", &SIX[..3]);
}

#[test]
fn an_exponent_stays_a_weight() {
    let model = |n| graph("1", &[node("Pow", "x n", "y", &[])], &[floats("n", &[], &[n])]);
    for (exponent, wanted) in [(0.0, 1.0), (3.0, 64.0), (-0.5, 0.5), (1.5, 8.0), (-2.0, 0.0625)] {
        assert_close(&run(&model(exponent), 15, &[1], &[4.0])["y"], "f32[1]", &[wanted]);
    }
    assert_close(&run(&model(0.3), 15, &[1], &[4.0])["y"], "f32[1]", &[1.515_717]);
    assert_eq!(import(&model(2.0), 15).unwrap().weights().count(), 1);
}

#[test]
fn comparisons_select_and_cast() {
    let nodes = [
        node("Greater", "x limit", "large", &[]),
        node("Neg", "x", "negated", &[]),
        node("Where", "large negated x", "picked", &[]),
        node("Cast", "picked", "y", &[int("to", DataType::Int32 as i64)]),
    ];
    let model = graph("3", &nodes, &[floats("limit", &[], &[2.0])]);
    assert_close(&run(&model, 13, &[3], &[1.5, 2.0, 3.5])["y"], "i32[3]", &[1.0, 2.0, -3.0]);
}

#[test]
fn shape_ops_keep_dims_open() {
    let nodes = [
        node("Reshape", "x shape", "flat", &[]),
        node("Unsqueeze", "flat axes", "raised", &[]),
        node("Concat", "raised raised", "twice", &[int("axis", -2)]),
        node("Transpose", "twice", "reversed", &[]),
        node("Squeeze", "reversed first", "y", &[]),
    ];
    let weights = [list("shape", &[0, -1]), list("axes", &[-1]), list("first", &[0])];
    let graph = import(&graph("B T 3", &nodes, &weights), 13).unwrap();
    let x = Tensor::from_values(DType::F32, &[2, 1, 3], SIX).unwrap();
    let outputs = interpret(&graph, &Tensors::from([("x".into(), x)])).unwrap();
    assert_close(&outputs["y"], "f32[6, 2]", &[1.0, 4.0, 2.0, 6.0, 3.0, 8.0].repeat(2));
}

#[test]
fn impossible_reshapes_are_refused() {
    for shape in [&[-1, -1][..], &[4], &[-2, 3], &[0, 0, 0], &[i64::MAX, 2, -1], &[1; 17]] {
        let model = graph("2 3", &[node("Reshape", "x shape", "y", &[])], &[list("shape", shape)]);
        assert_refused(import(&model, 14), &["Reshape `y`"]);
    }
}

#[test]
fn a_squeeze_without_axes_drops_an_open_dim_that_is_1() {
    let model = graph("N 1", &[node("Squeeze", "x", "y", &[])], &[]);
    assert_eq!(run_on_ramp(&model, &[2, 1]).unwrap().shape(), [2]);
    assert!(run_on_ramp(&model, &[1, 1]).unwrap().shape().is_empty());
}

#[test]
fn activations_follow_their_formulas() {
    let half = [float("alpha", 0.5)];
    let cases: [(_, &[AttributeProto], _); _] = [
        ("Celu", &half, [-0.490_842, 0.25, 4.0]),
        ("Elu", &half, [-0.432_332, 0.25, 4.0]),
        ("HardSigmoid", &[], [0.1, 0.55, 1.0]),
        ("HardSwish", &[], [-1.0 / 3.0, 0.135_417, 4.0]),
        ("LeakyRelu", &[], [-0.02, 0.25, 4.0]),
        ("Mish", &[], [-0.252_501, 0.169_572, 3.997_413]),
        ("Selu", &[], [-1.520_167, 0.262_675, 4.202_804]),
        ("Shrink", &[float("bias", 1.0)], [-1.0, 0.0, 3.0]),
        ("Softsign", &[], [-2.0 / 3.0, 0.2, 0.8]),
        ("ThresholdedRelu", &[], [0.0, 0.0, 4.0]),
    ];
    for (op, attributes, wanted) in cases {
        let model = graph("3", &[node(op, "x", "y", attributes)], &[]);
        assert_close(&run(&model, 22, &[3], &[-2.0, 0.25, 4.0])["y"], "f32[3]", &wanted);
    }
}

#[test]
fn pads_crop_first_and_may_be_longer_than_the_axis() {
    for (mode, pads, wanted) in [
        ("constant", [1, -1], &[0.0, 0.0, 1.0][..]),
        ("constant", [-4, 2], &[0.0]),
        ("edge", [-1, 2], &[1.0, 2.0, 2.0, 2.0]),
        ("Reflect", [4, 1], &[0.0, 1.0, 2.0, 1.0, 0.0, 1.0, 2.0, 1.0]),
        ("wrap", [2, -1], &[0.0, 1.0, 0.0, 1.0]),
    ] {
        let nodes = [node("Pad", "x pads", "y", &[text("mode", mode)])];
        let y = run_on_ramp(&graph("T", &nodes, &[list("pads", &pads)]), &[3]).unwrap();
        assert_close(&y, &format!("f32[{}]", wanted.len()), wanted);
    }
}

#[test]
fn a_split_is_even_unless_it_says_otherwise() {
    let model = |attributes: &[_]| graph("T", &[node("Split", "x", "a y", attributes)], &[]);
    assert_close(&run_on_ramp(&model(&[]), &[4]).unwrap(), "f32[2]", &[2.0, 3.0]);
    assert_refused(run_on_ramp(&model(&[]), &[5]), &["must fill axis 0"]);
    let uneven = model(&[int("num_outputs", 2)]);
    assert_close(&run_on_ramp(&uneven, &[5]).unwrap(), "f32[2]", &[3.0, 4.0]);
}

#[test]
fn blocks_move_between_depth_and_space_in_both_orders() {
    for (mode, wanted) in [("DCR", [0, 2, 4, 6, 1, 3, 5, 7]), ("CRD", [0, 1, 2, 3, 4, 5, 6, 7])] {
        let attributes = [int("blocksize", 2), text("mode", mode)];
        let there = node("DepthToSpace", "x", "y", &attributes);
        let y = run_on_ramp(&graph("N 8 H W", std::slice::from_ref(&there), &[]), &[1, 8, 1, 1]);
        assert_close(&y.unwrap(), "f32[1, 2, 2, 2]", &wanted.map(f64::from));
        let back = graph("N 8 H W", &[there, node("SpaceToDepth", "y", "z", &attributes)], &[]);
        let ramp: Vec<_> = (0..16).map(f64::from).collect();
        assert_close(&run(&back, 28, &[1, 8, 2, 1], &ramp)["z"], "f32[1, 8, 2, 1]", &ramp);
    }
}

#[test]
fn dropout_does_nothing_unless_it_trains() {
    let model = |ratio, training| {
        let nodes = [
            node("Cast", "flag", "training", &[int("to", DataType::Bool as i64)]),
            node("Dropout", "x ratio training", "y", &[]),
        ];
        graph("2", &nodes, &[floats("ratio", &[], &[ratio]), list("flag", &[training])])
    };
    for harmless in [model(0.5, 0), model(0.0, 1)] {
        assert_close(&run_on_ramp(&harmless, &[2]).unwrap(), "f32[2]", &[0.0, 1.0]);
    }
    assert!(import(&model(0.5, 1), 22).unwrap().is_random());
}

#[test]
fn a_large_integer_exponent_keeps_its_parity() {
    let odd = (1 << 24) + 1;
    let model = graph("2", &[node("Pow", "x n", "y", &[])], &[list("n", &[odd, odd + 1])]);
    assert_close(&run(&model, 18, &[2], &[-1.0; 2])["y"], "f32[2]", &[-1.0, 1.0]);
}

#[test]
fn shrinking_truncates_integers() {
    let nodes = [node("Shrink", "n", "y", &[float("bias", 1.5), float("lambd", 1.5)])];
    let y = run_on_ramp(&graph("1", &nodes, &[list("n", &[-4, -1, 1, 4])]), &[1]).unwrap();
    assert_close(&y, "i64[4]", &[-2.0, 0.0, 0.0, 2.0]);
}

#[test]
fn an_old_resize_rounds_up_only_where_it_shrinks() {
    let model = graph("1 4", &[node("Resize", "x s", "y", &[])], &[floats("s", &[2], &[2.0, 0.6])]);
    let y = &run(&model, 10, &[1, 4], &[1.0, 2.0, 3.0, 4.0])["y"];
    assert_close(y, "f32[2, 2]", &[1.0, 3.0, 1.0, 3.0]);
}
