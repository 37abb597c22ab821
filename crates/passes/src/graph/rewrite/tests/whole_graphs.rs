//! What survives the pass, and graphs of more than one region.

use gradfuse_ir::{
    Bindings, Builder, DType, Op, ScanOperands, Signature, Tracer, Type, UnaryOp, Window, interpret,
};
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{assert_agree, count, dims, graph_of, input, inputs_for};
use crate::graph::rewrite::{REGION_NODES, rewrite};

#[test]
fn inputs_and_labels_survive() {
    let graph = graph_of(|b| {
        input(b, "unused", DType::I32, "m");
        let x = input(b, "x", DType::F64, "n2");
        vec![(-x.exp().labelled("grown").stop_gradient()).sum(&[0]).labelled("total")]
    });
    let rewritten = rewrite(&graph).unwrap();
    assert_eq!(Signature::of(&rewritten), Signature::of(&graph));
    let labels = rewritten.node_ids().flat_map(|id| rewritten.node(id).labels.iter().flatten());
    assert_eq!(labels.collect_vec(), ["unused", "x", "grown", "total"]);
    assert_eq!(count(&rewritten, |op| *op == Op::ScaleGradient), 0);
}

#[test]
fn a_cancelled_view_still_refuses_what_it_refused() {
    let graph =
        graph_of(|b| vec![input(b, "x", DType::F64, "n").reshape(&dims("23")).reshape(&dims("n"))]);
    let rewritten = rewrite(&graph).unwrap();
    assert_eq!(rewritten.node_count(), 1);
    let inputs = inputs_for(&graph, &Bindings::from([("n".into(), 5)]));
    let refusal = |graph| Signature::of(graph).unwrap().bind(&inputs).unwrap_err();
    assert_eq!(refusal(&rewritten), refusal(&graph));
}

#[test]
fn checks_survive_in_their_order() {
    let graph = graph_of(|b| {
        let x = input(b, "x", DType::I64, "4");
        let later = x.gt(9);
        b.check((x * 1).gt(8), x, "first", 0);
        b.check(later, x, "second", 0);
        vec![x]
    });
    let rewritten = rewrite(&graph).unwrap();
    assert_eq!(count(&rewritten, |op| matches!(op, Op::Check(_))), 2);
    let error = interpret(&rewritten, &inputs_for(&graph, &Bindings::new())).unwrap_err();
    assert!(error.to_string().contains("first"), "{error}");
}

#[test]
fn the_body_of_a_scan_is_rewritten() {
    let graph = graph_of(|b| {
        let operands = ScanOperands {
            counts: b.scalar(2, DType::I32),
            steps: "n".into(),
            reverse: false,
            carries: &[input(b, "start", DType::F64, "2") + 0.0],
            sequences: &[input(b, "x", DType::F64, "n2")],
            captured: &[],
        };
        b.scan(operands, |_, given| Ok(vec![given[0] * 1.0 + given[1], -(-given[0])])).unwrap()
    });
    let rewritten = rewrite(&graph).unwrap();
    assert_eq!(count(&rewritten, |op| matches!(op, Op::Scan(s) if s.body.node_count() == 3)), 1);
    assert_agree(&graph, &rewritten, "scan");
}

#[test]
fn a_long_chain_is_simplified_from_end_to_end() {
    let links = 25_000;
    let graph = graph_of(|b| {
        vec![(0..links).fold(input(b, "x", DType::F32, "n"), |x, _| -(-(x * 1.0)).tanh())]
    });
    assert_eq!(rewrite(&graph).unwrap().node_count(), 3 * links + 1 - 2 * (links - 1));
}

#[test]
fn a_long_chain_of_views_becomes_one_for_each_region() {
    let graph = graph_of(|b| {
        let x = b.input("x", Type::new(DType::F32, [2000]));
        vec![(1..1000).fold(x, |x, link| x.slice(vec![Window::contiguous(1, 2000 - link)]))]
    });
    let rewritten = rewrite(&graph).unwrap();
    assert_eq!(rewritten.node_count(), 1 + graph.node_count().div_ceil(REGION_NODES));
    assert_agree(&graph, &rewritten, "slices");
}

#[test]
fn a_rule_sees_into_earlier_regions() {
    let graph = graph_of(|b| {
        let x = input(b, "x", DType::F64, "n4");
        let centred = x - x.sum(&[1]) / 4.0;
        let far = (0..2 * REGION_NODES).fold(x, |x, _| x.tanh());
        vec![(b.apply(Op::Cotangent, &[far]) + centred * 3.0).sum(&[1])]
    });
    let rewritten = rewrite(&graph).unwrap();
    assert_eq!(count(&rewritten, |op| matches!(op, Op::Reduce { .. })), 1);
    assert_eq!(count(&rewritten, |op| *op == Op::Unary(UnaryOp::Tanh)), 2 * REGION_NODES);
    assert_agree(&graph, &rewritten, "regions");
}

/// An op that rules match, on values that broadcast to `[n, m, 2]`.
fn random_op<'b>(kind: u8, a: Tracer<'b>, b: Tracer<'b>, axis: usize) -> Tracer<'b> {
    let reversed = |x: Tracer<'b>| {
        let length = x.count(&[axis]);
        x.slice_axis(axis, Window { start: &length - 1, length, step: -1 })
    };
    match kind {
        0 => a + b,
        1 => a - b,
        2 => a * b.tanh(),
        3 => a / (b.abs() + 1.0),
        4 => -a,
        5 => a.sum(&[axis]),
        6 => (a * b.tanh()).sum(&[axis, (axis + 1) % 3]),
        7 => a - a.sum(&[axis]) / &a.count(&[axis]).greatest(1),
        8 => a.broadcast(&dims("nm2")),
        9 => a * 1.0 + 0.0,
        10 => a.transpose(&[1, 2, 0]).transpose(&[2, 0, 1]),
        11 => a.reshape(&[a.ty().elements()]).reshape(&a.shape()),
        _ => reversed(a),
    }
}

fn random_values<'b>(b: &'b Builder, steps: &[(u8, usize, usize, usize)]) -> Vec<Tracer<'b>> {
    let mut values = ["nm2", "n11", "1m2"].map(|shape| input(b, shape, DType::F64, shape)).to_vec();
    values.push(b.apply(Op::Cotangent, &[input(b, "seed", DType::F64, "nm2")]));
    for &(kind, first, second, axis) in steps {
        let back = |distance: usize| values[values.len() - 1 - distance % values.len()];
        values.push(random_op(kind, back(first), back(second), axis));
    }
    values.into_iter().rev().step_by(5).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn random_graphs_keep_their_results(
        steps in prop::collection::vec((0..13u8, 0..3usize, 0..9usize, 0..3usize), 1..24)
    ) {
        let graph = graph_of(|b| random_values(b, &steps));
        let rewritten = rewrite(&graph).unwrap();
        assert_agree(&graph, &rewritten, "random");
        prop_assert!(rewrite(&graph).unwrap() == rewritten);
    }
}
