//! Source locations survive autodiff and the graph passes.

use gradfuse::{Graph, Model};
use gradfuse_ir::{Node, Op};
use gradfuse_passes::optimize;
use gradfuse_tests::Case;
use itertools::{Itertools, chain};

use crate::{AVX2, core_op};

/// The nodes that do work, with those of scans' bodies.
fn work(graph: &Graph) -> Vec<Node> {
    let nodes = graph.node_ids().map(|id| graph.node(id)).filter(|node| !node.op.is_data());
    let body = |node: &Node| if let Op::Scan(scan) = &node.op { work(&scan.body) } else { vec![] };
    nodes.flat_map(|node| chain([node.clone()], body(node))).collect()
}

/// The distinct locations of the ops called `op` in the optimized graph.
fn located(model: &Model, op: &str) -> Vec<String> {
    let nodes = work(&optimize(model.graph(), AVX2).unwrap()).into_iter();
    let locations =
        nodes.filter(|node| node.op.name() == op).map(|it| it.location).sorted().dedup();
    let shown = locations.map(|it| format!("{} {}", it.direction, it.source.unwrap()));
    shown.map(|text| text.replace("<text>:", "")).collect()
}

fn model(statements: &str) -> Model {
    Model::from_text(&format!("gradfuse 1\n{statements}")).unwrap()
}

#[test]
fn every_op_of_an_optimized_graph_has_a_source() {
    let norms = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"];
    let examples = chain!(
        chain(norms, ["ctc", "strided_slice"]).map(|name| core_op(name, &[])),
        [
            Case::example("crf", &["grad loss: *"]),
            Case::example("norm_slice_ctc", &["grad loss: *"])
        ]
    );
    let files = Case::all_in("files").into_iter().filter(|case| case.is_in_sample);
    for case in chain(examples, files) {
        let fullest = case.fullest().unwrap();
        let fixed = fullest.with_dims(case.runs().last().unwrap());
        for model in chain([case.forward().unwrap(), fullest], fixed) {
            for node in work(&optimize(model.graph(), AVX2).unwrap()) {
                assert!(node.location.source.is_some(), "{}: {}", case.name, node.op.name());
            }
        }
    }
}

#[test]
fn a_gradient_has_the_line_of_its_forward_op() {
    let forward = Case::example("norm_slice_ctc", &[]).forward().unwrap();
    let joint = forward.grad("loss", &["x"], "grad_").unwrap();
    assert_eq!(located(&joint, "sqrt"), ["forward 11"]);
    assert_eq!(located(&joint, "scan"), ["forward 14", "gradient 14"]);
    assert!(located(&joint, "pad").contains(&"gradient 12".into()));

    let (first, second) = forward.split(&["loss"], &["x"]).unwrap();
    // The gradient of one number is taken with it.
    assert_eq!(located(&first, "scan"), ["forward 14", "gradient 14"]);
    let second = work(second.graph());
    assert!(second.iter().all(|node| node.location.direction.to_string() == "gradient"));
    assert!(second.iter().all(|node| node.location.source.is_some()));
}

#[test]
fn rewrites_keep_a_value_at_the_line_that_computes_it() {
    let model = model(
        "input x: f32[N, 8]
        a = exp(x)
        b = a * 1
        c = tanh(broadcast(reduce_max(b, [1]), [N, 8]))
        output b, c, d = sin(x) * 1",
    );
    assert_eq!(located(&model, "exp"), ["forward 3"]);
    assert_eq!(located(&model, "tanh"), ["forward 5"]);
    assert_eq!(located(&model, "sin"), ["forward 6"]);
}

#[test]
fn equal_scan_bodies_keep_their_own_lines() {
    let model = model(
        "input x: f32[4]
        input y: f32[4]
        output a = scan(carry s = x, steps=3) { return sin(s) }
        output b = scan(carry s = y, steps=3) { return sin(s) }",
    );
    assert_eq!(located(&model, "sin"), ["forward 4", "forward 5"]);
    let joint = model.grad("b", &["y"], "grad_").unwrap();
    assert!(located(&joint, "mul").iter().eq(["gradient 5"]));
}

#[test]
fn a_transposed_convolution_keeps_its_line_when_it_is_sliced() {
    let model = model(
        "input x: f32[1, 4, 9]
        input w: f32[4, 4, 3]
        y = conv_transpose(x, w, strides=2)
        output z = strided_slice(y, axes=[2], starts=[1], ends=[8])",
    );
    assert_eq!(located(&model, "contract"), ["forward 4"]);
}
