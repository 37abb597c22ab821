//! Products fuse with the work around them, so what lies between them takes little memory.

use gradfuse::{Bindings, CpuLevel, Model, Target};
use gradfuse_ir::plan::{Plan, Storage};
use gradfuse_passes::{lower, split};
use gradfuse_tests::{Case, SIMULATOR};

const TARGETS: [Target; 2] = [Target::Cpu(CpuLevel::Avx2), SIMULATOR];

fn bindings(lengths: &[(&str, i64)]) -> Bindings {
    lengths.iter().map(|&(name, length)| (name.into(), length)).collect()
}

/// The elements of the largest temporary or output.
fn largest_buffer(plan: &Plan, lengths: &[(&str, i64)]) -> i64 {
    let mut lengths = bindings(lengths);
    plan.repeats.iter().for_each(|repeat| repeat.turns.bind(0, &mut lengths).unwrap());
    let own = plan.buffers.iter().filter(|it| !matches!(it.storage, Storage::Input(_)));
    own.map(|buffer| {
        buffer.elements.evaluate(&lengths).unwrap_or_else(|| panic!("{}", buffer.elements))
    })
    .max()
    .unwrap()
}

/// Holds forward, with the gradient, and for both halves of that, on every target.
fn assert_below(source: &str, wrt: &[&str], lengths: &[(&str, i64)], most: i64) {
    let model = Model::from_text(&format!("gradfuse 1\n{source}")).unwrap();
    let names: Vec<String> = wrt.iter().map(|&name| name.into()).collect();
    let joint = model.grad("y", &names, "grad_").unwrap();
    let (forward, backward) = split(model.graph(), &["y"], wrt).unwrap();
    for (number, graph) in [model.graph(), joint.graph(), &forward, &backward].iter().enumerate() {
        for target in TARGETS {
            let lowered = lower(graph, target).unwrap();
            let largest = largest_buffer(&lowered.plan, lengths);
            assert!(
                largest <= most,
                "graph {number} for {target} stores {largest}:\n{}",
                lowered.plan
            );
        }
    }
}

#[test]
fn the_files_of_repeats_have_some_on_every_target() {
    for case in Case::all_in("files/repeats") {
        for target in TARGETS {
            let lowered = case.lower(&case.fullest().unwrap(), target.into()).unwrap();
            assert!(!lowered.plan.repeats.is_empty(), "{} for {target}", case.name);
        }
    }
}

#[test]
fn attention_stores_no_scores_however_it_is_spelled() {
    let heads = "transpose(reshape(x @ w, [B, T, 4, 32]), [0, 2, 1, 3])";
    let (scores, flat) = ("contract(q, q, \"bhqd,bhkd->bhqk\")", "reshape(q, [4 * B, T, 32])");
    let spellings = [
        format!("y = softmax({scores} / 8) @ q"),
        format!("s = {scores}\ne = exp(s - reduce_max(s, [3]))\ny = (e @ q) / reduce_sum(e, [3])"),
        format!(
            "y = exp(log_softmax({scores} + select(iota(T, i32) <= iota(T, i32)[:, None], f32(0), -inf))) @ q"
        ),
        format!("y = contract(softmax({scores}, 2), q, \"bhkq,bhkd->bqhd\")"),
        format!("y = sigmoid({scores}) @ q"),
        format!(
            "f = {flat}\ns = reshape(f @ transpose(f, [0, 2, 1]), [B, 4, T, T])\ny = reshape(softmax(s + x[:, None, None, :, 0]), [4 * B, T, T]) @ f"
        ),
    ];
    for spelling in spellings {
        let source = format!(
            "input x: f32[B, T, 128]\ninput w: f32[128, 128]\nq = {heads}\n{spelling}\noutput y"
        );
        assert_below(&source, &["x", "w"], &[("B", 4), ("T", 16_000)], 1 << 26);
    }
}

#[test]
fn a_last_layer_stores_no_logits() {
    let layer = "input x: f32[B, T, 256]
input w: f32[256, 8000]
input bias: f32[8000]
input labels: i32[B, L]
input lengths: i32[B]
logits = x @ w + bias";
    let losses = [
        "ctc_loss(logits, labels, broadcast(dim(T, i32), [B]), lengths)",
        "ctc_loss(log_softmax(logits), labels, broadcast(dim(T, i32), [B]), lengths)",
        "-sum(gather(log_softmax(logits), broadcast(lengths[:, None, None], [B, T, 1]), axis=2))",
    ];
    for loss in losses {
        let lengths = [("B", 64), ("T", 1000), ("L", 50)];
        assert_below(
            &format!("{layer}\noutput y = {loss}"),
            &["x", "w", "bias"],
            &lengths,
            1 << 25,
        );
    }
}

#[test]
fn a_joiner_stores_neither_its_sums_nor_its_logits() {
    for classes in [29, 500, 4000] {
        let source = format!(
            "input encoded: f32[B, T, 512]
input predicted: f32[B, U + 1, 512]
input w: f32[512, {classes}]
input labels: i32[B, U]
input frames: i32[B]
input lengths: i32[B]
output y = rnnt_loss(tanh(encoded[:, :, None] + predicted[:, None]) @ w, labels, frames, lengths)"
        );
        let lengths = [("B", 16), ("T", 400), ("U", 100)];
        assert_below(&source, &["encoded", "predicted", "w"], &lengths, 1 << 26);
    }
}

#[test]
fn a_recurrent_weight_has_one_gradient_for_all_samples() {
    let source = "input x: f32[B, T, 512]
input w: f32[512, 512]
_, y = scan(carry h = zeros([B, 512], f32), each frame = x, batch=[B]) {
  h = tanh(frame + h @ w)
  return h, h
}
output y";
    assert_below(source, &["x", "w"], &[("B", 100), ("T", 10)], 2 * 100 * 10 * 512);
}

#[test]
fn a_forward_scan_stacks_and_repeats_nothing_that_it_did_not_need() {
    let scans = [
        "carry g = zeros([B, 64, 64], f32), each e = x, batch=[B]) {\nreturn g + contract(e, e, \"m,n->mn\")",
        "carry h = x[:, 0], with c = x[:, 1], each i = picks, batch=[B]) {\nreturn h + gather(table * c, i[None, None], 0)[0]",
        "carry h = x[:, 0], steps=20000, counts=picks[:, 0]) {\nreturn tanh(table @ h) @ table",
    ];
    for scan in scans {
        let inputs =
            "input x: f32[B, 1000, 64]\ninput picks: i32[B, 1000]\ninput table: f32[9000, 64]";
        let model = Model::from_text(&format!("gradfuse 1\n{inputs}\noutput y = scan({scan}\n}}"));
        let plan = lower(model.unwrap().graph(), TARGETS[0]).unwrap().plan;
        assert!(
            plan.repeats.is_empty() && largest_buffer(&plan, &[("B", 8)]) <= 8 * 9000,
            "{plan}"
        );
    }
}
