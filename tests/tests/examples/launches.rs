//! What a launch says of itself: its label and its work.

use gradfuse::{Bindings, Model, Stage, Target};
use gradfuse_ir::plan::Launch;
use gradfuse_passes::lower;
use gradfuse_tests::Case;
use itertools::Itertools;

use crate::{AVX2, GPU, core_op};

const ATTENTION: &str = "gradfuse 1
input q: f32[B, 8, T, 64]
input k: f32[B, 8, T, 64]
input v: f32[B, 8, T, 64]
scores = contract(q, k, \"bhqd,bhkd->bhqk\")
weights = softmax(scores)
output y = matmul(weights, v)
";

fn launches(model: &Model, target: Target) -> Vec<Launch> {
    lower(model.graph(), target).unwrap().plan.launches
}

fn labels(model: &Model, target: Target) -> Vec<String> {
    launches(model, target).into_iter().map(|launch| launch.label).collect()
}

/// The flops and the bytes of each launch.
fn work(statements: &str, target: Target, lengths: &Bindings) -> Vec<[i64; 2]> {
    let model = Model::from_text(&format!("gradfuse 1\n{statements}")).unwrap();
    let work = launches(&model, target).into_iter().map(|launch| launch.work.unwrap());
    work.map(|it| [it.flops, it.bytes].map(|dim| dim.evaluate(lengths).unwrap())).collect()
}

#[test]
fn a_label_names_the_lines_of_its_work() {
    let expected = [
        "scores (forward <text>:5)",
        "reduce_max, exp, reduce_sum, div +1 (forward <text>:6)",
        "y (forward <text>:7)",
    ];
    assert_eq!(labels(&Model::from_text(ATTENTION).unwrap(), GPU), expected);
}

#[test]
fn a_label_tells_gradient_work_from_forward_work() {
    let model = Model::from_text(ATTENTION).unwrap().grad("y", &["q", "v"], "grad_").unwrap();
    for target in [AVX2, GPU] {
        let labels = labels(&model, target);
        for wanted in
            ["y (forward <text>:7)", "grad_v (gradient <text>:7)", "grad_q (gradient <text>:5)"]
        {
            assert!(labels.iter().any(|label| label == wanted), "{wanted}: {labels:#?}");
        }
    }
}

/// Each pass that adds a statement must say where its work comes from. Only the copy of an
/// input or of a literal to an output has no op, and so no line.
#[test]
fn every_launch_that_computes_has_a_source() {
    for case in Case::all_in("files").into_iter().filter(|case| case.is_in_sample) {
        let model = case.fullest().unwrap();
        for Launch { label, work, .. } in [AVX2, GPU].map(|it| launches(&model, it)).concat() {
            assert!(label.contains(':') || work.unwrap().flops.is(0), "{}: {label}", case.name);
        }
    }
}

#[test]
fn no_line_of_a_listing_is_long() {
    let attention = Model::from_text(ATTENTION).unwrap().grad("y", &["*"], "grad_").unwrap();
    for model in [attention, core_op("ctc", &[]).fullest().unwrap()] {
        for (stage, target) in [Stage::Loops, Stage::Schedule, Stage::Kernels]
            .into_iter()
            .cartesian_product([AVX2, GPU])
        {
            let text = model.emit(stage, Some(target)).unwrap();
            let longest = text.lines().max_by_key(|line| line.len()).unwrap();
            assert!(longest.len() <= 200, "{stage} for {target}: {longest}");
        }
    }
}

#[test]
fn a_matmul_counts_two_flops_for_each_term_and_each_element_once() {
    let layer = "input x: f32[N, 64]\ninput w: f32[64, 32]\noutput y = max(matmul(x, w), 0)";
    for target in [AVX2, GPU] {
        let expected = [100 * 32 * (2 * 64 + 1), 4 * (100 * 64 + 64 * 32 + 100 * 32)];
        assert_eq!(work(layer, target, &[("N".into(), 100)].into()), [expected]);
    }
}

#[test]
fn a_fused_kernel_counts_neither_its_scratch_nor_a_second_read() {
    let rows = "input x: f32[N, 512]\noutput y = x - reduce_sum(x, [1])";
    let expected = [2 * 1000 * 512, 2 * 4 * 1000 * 512];
    assert_eq!(work(rows, AVX2, &[("N".into(), 1000)].into()), [expected]);
}

#[test]
fn only_what_is_read_counts() {
    let halves = "input x: f32[100, 200]
        left = strided_slice(x, axes=[1], ends=[100])
        output y = left * strided_slice(x, axes=[1], starts=[100])";
    let slice = "input x: f16[10000, 8]\noutput y = strided_slice(x, axes=[0], steps=[2])";
    let scaled = "input x: f32[100, 1000]\ninput s: f32[100, 1]\noutput y = x * (s * 2 + 1)";
    let picked = "input x: f32[100, 1000]\ninput z: f32[100, 1000]\ninput i: i32[100, 1]
        output y = z * gather(x, i, 1)";
    for (statements, expected) in [
        (halves, [10_000, 120_000]),
        (slice, [0, 160_000]),
        (scaled, [100_200, 800_400]),
        (picked, [100_000, 800_800]),
    ] {
        assert_eq!(work(statements, AVX2, &Bindings::new()), [expected], "{statements}");
    }
}

/// Each pass over the tensor first combines the partial sums that the pass before has left.
#[test]
fn a_batch_norm_and_its_gradient_fill_a_gpu_in_four_launches() {
    let workloads = Case::all_in("workloads").into_iter();
    let cases = workloads.filter(|case| case.name.starts_with("batch_norm_relu")).collect_vec();
    assert_eq!(cases.len(), 3);
    for case in cases {
        let (open, lengths) = (case.fullest().unwrap(), case.runs().pop().unwrap());
        for model in [open.with_dims(&lengths).unwrap(), open] {
            let blocks = |launch: Launch| launch.tasks.evaluate(&lengths).unwrap();
            let blocks = launches(&model, GPU).into_iter().map(blocks).collect_vec();
            assert!(blocks.len() <= 4 && blocks.iter().all(|&it| it >= 1024), "{blocks:?}");
        }
    }
}

#[test]
fn many_lines_are_named_as_ranges() {
    let steps =
        (0..12).map(|n| format!("a{} = tanh(a{n})\n{}", n + 1, if n == 4 { "\n" } else { "" }));
    let text = format!("gradfuse 1\ninput a0: f32[N]\n{}output y = a12", steps.format(""));
    assert_eq!(labels(&Model::from_text(&text).unwrap(), AVX2), ["y (forward <text>:3-7,9-15)"]);
}

#[test]
fn a_users_dim_is_not_taken_for_an_index() {
    let model = Model::from_text("gradfuse 1\ninput x: f32[i0]\noutput y = exp(x)").unwrap();
    assert!(model.emit_after("lower", Some(AVX2)).unwrap().contains("for i0 < `i0` {"));
}
