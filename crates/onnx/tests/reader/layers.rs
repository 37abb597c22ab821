//! Products, windows and recurrences, on inputs that count up from 0.

use gradfuse_onnx::proto::{AttributeProto, AttributeType, DataType};

use crate::attributes::{float, text};
use crate::models::*;
use crate::{assert_close, assert_refused, import, run, run_on_ramp};

#[test]
fn gemm_transposes_and_scales() {
    let attributes = [int("transA", 1), int("transB", 1), float("alpha", 2.0), float("beta", 0.5)];
    let weights = [floats("w", &[1, 2], &[1.0, 10.0]), floats("c", &[1], &[2.0])];
    let model = graph("2 M", &[node("Gemm", "x w c", "y", &attributes)], &weights);
    assert_close(&run_on_ramp(&model, &[2, 3]).unwrap(), "f32[3, 1]", &[61.0, 83.0, 105.0]);
}

#[test]
fn einsum_contracts_sums_and_broadcasts() {
    let weights = [floats("v", &[3], &[1.0, 10.0, 100.0]), floats("column", &[2, 1], &[1.0, 2.0])];
    let model = |equation, inputs| {
        graph("R C", &[node("Einsum", inputs, "y", &[text("equation", equation)])], &weights)
    };
    for (equation, inputs, ty, wanted) in [
        ("ji", "x", "f32[3, 2]", &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0][..]),
        ("...j, j -> ...", "x v", "f32[2]", &[210.0, 543.0]),
        ("ij,ij->j", "x column", "f32[3]", &[6.0, 9.0, 12.0]),
        ("ij,k->i", "x v", "f32[2]", &[333.0, 1332.0]),
        ("ij,kj,km->mi", "x x column", "f32[1, 2]", &[33.0, 114.0]),
    ] {
        assert_close(&run_on_ramp(&model(equation, inputs), &[2, 3]).unwrap(), ty, wanted);
    }
    assert_refused(import(&model("ii->i", "x"), 23), &["`ii`", "repeats"]);
    assert_refused(import(&model("ij->k", "x"), 23), &["`k`"]);
}

#[test]
fn windows_take_their_attributes() {
    let weights = [floats("w", &[1, 1, 2], &[1.0, 10.0]), floats("twice", &[3], &[1.0, 1.0, 2.0])];
    let (kernel, strides) = (ints("kernel_shape", &[2]), ints("strides", &[2]));
    let nearest =
        [text("coordinate_transformation_mode", "asymmetric"), text("nearest_mode", "floor")];
    let cases: [(_, _, &[AttributeProto], &[f64]); _] = [
        ("Conv", "x w", &[kernel.clone(), text("auto_pad", "SAME_UPPER")], &[10.0, 21.0, 2.0]),
        ("ConvTranspose", "x w", &[strides.clone(), ints("pads", &[2, 1])], &[1.0, 10.0, 2.0]),
        ("MaxPool", "x", &[kernel.clone(), strides, int("ceil_mode", 1)], &[1.0, 2.0]),
        ("AveragePool", "x", &[kernel, ints("pads", &[0, 1])], &[0.5, 1.5, 2.0]),
        ("GlobalAveragePool", "x", &[], &[1.0]),
        ("Resize", "x  twice", &nearest, &[0.0, 0.0, 1.0, 1.0, 2.0, 2.0]),
    ];
    for (op, inputs, attributes, wanted) in cases {
        let y = run_on_ramp(
            &graph("N 1 T", &[node(op, inputs, "y", attributes)], &weights),
            &[1, 1, 3],
        );
        assert_close(&y.unwrap(), &format!("f32[1, 1, {}]", wanted.len()), wanted);
    }
    let wrong = [node("Conv", "x w", "y", &[ints("kernel_shape", &[3])])];
    assert_refused(import(&graph("N 1 T", &wrong, &weights), 22), &["`kernel_shape`", "[3]"]);
}

#[test]
fn running_sums_go_either_way_along_any_axis() {
    let model = |attributes: &[_]| {
        graph("R C", &[node("CumSum", "x axis", "y", attributes)], &[list("axis", &[0])])
    };
    let y = run_on_ramp(&model(&[]), &[3, 2]).unwrap();
    assert_close(&y, "f32[3, 2]", &[0.0, 1.0, 2.0, 4.0, 6.0, 9.0]);
    let y = run_on_ramp(&model(&[int("exclusive", 1), int("reverse", 1)]), &[3, 2]).unwrap();
    assert_close(&y, "f32[3, 2]", &[6.0, 8.0, 4.0, 5.0, 0.0, 0.0]);
}

#[test]
fn a_recurrence_runs_both_ways_over_each_sample_s_own_length() {
    let strings = vec!["Relu".into(); 2];
    let relu = AttributeProto { strings, ..attribute("activations", AttributeType::Strings) };
    let nodes =
        [node("RNN", "x w r  lengths", "y last", &[relu, text("direction", "bidirectional")])];
    let weights = [
        floats("w", &[2, 1, 1], &[1.0; 2]),
        floats("r", &[2, 1, 1], &[10.0; 2]),
        list("lengths", &[2, 1]),
    ];
    let outputs = run(&graph("T B 1", &nodes, &weights), 22, &[2, 2, 1], &[1.0, 2.0, 3.0, 4.0]);
    assert_close(&outputs["y"], "f32[2, 2, 2, 1]", &[1.0, 2.0, 31.0, 2.0, 13.0, 0.0, 3.0, 0.0]);
    assert_close(&outputs["last"], "f32[2, 2, 1]", &[13.0, 2.0, 31.0, 2.0]);
}

#[test]
fn gates_come_in_onnx_s_order() {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let (w, r, b) = ([0.1, 0.2, 0.3, 0.4], [0.5, -0.6, 0.7, -0.8], [0.9, 0.3, -0.2, 0.6]);
    let (x, h, c) = (2.0, 0.5, -1.0);
    let gate = |at: usize| f64::from(w[at] * x + r[at] * h + b[at]);
    let output = |op, inputs, gates: usize, attributes: &[_]| {
        let weights = [
            floats("w", &[1, gates as i64, 1], &w[..gates]),
            floats("r", &[1, gates as i64, 1], &r[..gates]),
            floats("b", &[1, 2 * gates as i64], &[&[0.0; 4][..gates], &b[..gates]].concat()),
            floats("h", &[1, 1, 1], &[h]),
            floats("c", &[1, 1, 1], &[c]),
        ];
        let model = graph("1 1 1", &[node(op, inputs, " y", attributes)], &weights);
        run(&model, 22, &[1, 1, 1], &[x.into()]).remove("y").unwrap()
    };
    let memory = sigmoid(gate(2)) * f64::from(c) + sigmoid(gate(0)) * gate(3).tanh();
    let lstm = output("LSTM", "x w r b  h c", 4, &[]);
    assert_close(&lstm, "f32[1, 1, 1]", &[sigmoid(gate(1)) * memory.tanh()]);
    let (update, reset) = (sigmoid(gate(0)), sigmoid(gate(1)));
    for (resets_last, bias_share) in [(0, 1.0), (1, reset)] {
        let new = f64::from(w[2] * x) + reset * f64::from(r[2] * h) + bias_share * f64::from(b[2]);
        let gru = output("GRU", "x w r b  h", 3, &[int("linear_before_reset", resets_last)]);
        assert_close(&gru, "f32[1, 1, 1]", &[(1.0 - update) * new.tanh() + update * f64::from(h)]);
    }
}

#[test]
fn attention_shares_keys_between_heads_and_hides_what_it_is_told_to() {
    let weights = [
        floats("k", &[1, 2, 1], &[0.0, 1.0]),
        floats("v", &[1, 2, 1], &[10.0, 20.0]),
        floats("mask", &[2, 2], &[f32::NEG_INFINITY, 0.0, 0.0, 0.0]),
    ];
    let mean = |query: f64| 10.0 + 10.0 / (1.0 + (-query).exp());
    for (inputs, is_causal, wanted) in [
        ("x k v", 0, [15.0, mean(1.0), mean(2.0), mean(3.0)]),
        ("x k v", 1, [10.0, 10.0, mean(2.0), mean(3.0)]),
        ("x k v mask", 1, [0.0, 0.0, mean(2.0), mean(3.0)]),
    ] {
        let heads = [int("q_num_heads", 2), int("kv_num_heads", 1), int("is_causal", is_causal)];
        let model = graph("1 T 2", &[node("Attention", inputs, "y", &heads)], &weights);
        assert_close(&run_on_ramp(&model, &[1, 2, 2]).unwrap(), "f32[1, 2, 2]", &wanted);
    }
}

#[test]
fn a_quarter_turn_swaps_halves_or_neighbours() {
    let weights = [floats("cos", &[1, 1, 2], &[0.0; 2]), floats("sin", &[1, 1, 2], &[1.0; 2])];
    for (interleaved, wanted) in
        [(0, [-2.0, -3.0, 0.0, 1.0, 4.0]), (1, [-1.0, 0.0, -3.0, 2.0, 4.0])]
    {
        let attributes = [int("interleaved", interleaved), int("rotary_embedding_dim", 4)];
        let model =
            graph("B 1 1 5", &[node("RotaryEmbedding", "x cos sin", "y", &attributes)], &weights);
        assert_close(&run_on_ramp(&model, &[1, 1, 1, 5]).unwrap(), "f32[1, 1, 1, 5]", &wanted);
    }
}

#[test]
fn the_error_of_a_running_sum_does_not_grow_with_its_length() {
    const LENGTH: usize = 20_000;
    let model = graph("T", &[node("CumSum", "x axis", "y", &[])], &[list("axis", &[0])]);
    let last = run(&model, 14, &[LENGTH], &[0.1; LENGTH])["y"].values().last().unwrap();
    assert_eq!(last.as_f64() as f32, (f64::from(0.1f32) * LENGTH as f64) as f32);
}

#[test]
fn a_sequence_length_past_the_steps_fails_the_run() {
    let unused = AttributeProto {
        floats: vec![0.0],
        ..attribute("activation_alpha", AttributeType::Floats)
    };
    let nodes = [node("RNN", "x w w  n", "y", &[unused])];
    let outcome = |length| {
        let weights = [floats("w", &[1, 1, 1], &[1.0]), list("n", &[length])];
        run_on_ramp(&graph("T 1 1", &nodes, &weights), &[2, 1, 1])
    };
    assert_close(&outcome(2).unwrap(), "f32[2, 1, 1, 1]", &[0.0, 1f64.tanh()]);
    assert_refused(outcome(3), &["RNN `y`", "length 3"]);
    assert_refused(outcome(-1), &["RNN `y`", "length -1"]);
}

#[test]
fn a_batch_norm_takes_a_vector_as_one_channel() {
    let weights = [floats("one", &[1], &[1.0]), floats("four", &[1], &[4.0])];
    let model =
        graph("N", &[node("BatchNormalization", "x one four one four", "y", &[])], &weights);
    assert_close(&run_on_ramp(&model, &[2]).unwrap(), "f32[2]", &[3.5, 4.0]);
}

#[test]
fn an_rms_norm_has_the_dtype_of_its_scale() {
    let nodes = [
        node("Cast", "x", "half", &[int("to", DataType::Float16 as i64)]),
        node("RMSNormalization", "half w", "y", &[]),
    ];
    let y = run_on_ramp(&graph("2", &nodes, &[floats("w", &[2], &[1.0; 2])]), &[2]).unwrap();
    assert_close(&y, "f32[2]", &[0.0, 2f64.sqrt()]);
}
