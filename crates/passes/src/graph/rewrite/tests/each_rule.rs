//! Each rule alone changes a graph, and keeps its results.

use gradfuse_ir::{Builder, DType, Dim, Op, ReduceOp, Tensor, Tracer, Window};
use itertools::Itertools;

use super::{assert_agree, dims, graph_of, input};
use crate::graph::rewrite::{rewrite, rewrite_with, rules};

type Case = for<'b> fn(&'b Builder) -> Tracer<'b>;

const FIRING: &[(&str, Case)] = &[
    ("identity", |b| b.apply(Op::Reshape(dims("nm")), &[x(b, "nm")])),
    ("identity", |b| b.apply(Op::Transpose(vec![0, 1]), &[x(b, "nn")])),
    ("identity", |b| b.apply(Op::Slice(vec![Window::contiguous(0, "n")]), &[x(b, "n")])),
    ("identity", |b| b.apply(Op::Reduce { op: ReduceOp::Max, axes: vec![1] }, &[x(b, "n1")])),
    ("identity", |b| b.apply(Op::Cast(DType::F64), &[x(b, "n")])),
    ("identity", |b| b.concat(&[x(b, "n")], 0).unwrap()),
    ("reshape_of_reshape", |b| x(b, "n6").reshape(&dims("n23")).reshape(&dims("3n2"))),
    ("transpose_of_transpose", |b| x(b, "nm2").transpose(&[1, 2, 0]).transpose(&[0, 2, 1])),
    ("broadcast_of_broadcast", |b| x(b, "1m1").broadcast(&dims("1m2")).broadcast(&dims("mm2"))),
    ("slice_of_slice", |b| every(every(x(b, "n9"), 8, 4, -2), 1, 2, 2)),
    ("slice_of_slice", |b| every(every(x(b, "n9"), 1, 4, 2), 3, 0, -1)),
    ("slice_of_pad", |b| every(spread(x(b, "n3"), 1, 2), 1, 3, 2)),
    ("reshape_of_broadcast", |b| x(b, "n11").broadcast(&dims("n23")).reshape(&dims("n6")).exp()),
    ("reshape_of_broadcast", |b| x(b, "61").broadcast(&dims("64")).reshape(&dims("32122")).exp()),
    ("reshape_of_broadcast", |b| x(b, "").broadcast(&dims("23")).reshape(&dims("6"))),
    ("reshape_of_scalar", |b| x(b, "").reshape(&dims("11")) * y(b, "nm")),
    ("transpose_of_broadcast", |b| x(b, "n1").broadcast(&dims("n4")).transpose(&[1, 0]).exp()),
    ("transpose_of_broadcast", |b| x(b, "").broadcast(&dims("24")).transpose(&[1, 0])),
    ("slice_of_broadcast", |b| every(x(b, "n1").broadcast(&dims("n9")), 1, 4, 2)),
    ("slice_of_broadcast", |b| every(x(b, "19").broadcast(&dims("49")), 1, 4, 2).exp()),
    ("hoist_broadcast", |b| x(b, "n1").broadcast(&dims("n4")).exp()),
    ("hoist_broadcast", |b| x(b, "n1").broadcast(&dims("nm")) * y(b, "nm")),
    ("lone_element", |b| {
        x(b, "n") * b.constant(Tensor::from_values(DType::F64, &[1], [1.0]).unwrap())
    }),
    ("fold_scalars", |b| x(b, "n") * (b.scalar(2.0, DType::F64).sqrt() + 1.0)),
    ("fold_scalars", |b| b.scalar(i64::from(i32::MAX), DType::I32) + 1),
    ("fold_scalars", |b| b.scalar(0.1, DType::F32).cast(DType::F16).cast(DType::F64)),
    ("add_zero", |b| 0.0 + x(b, "n") - 0.0),
    ("add_zero", |b| x(b, "n1") + b.scalar(0.0, DType::F64).broadcast(&dims("n4"))),
    ("times_one", |b| 1.0 * x(b, "n") / 1.0),
    ("neg_of_neg", |b| -(-x(b, "n"))),
    ("add_neg", |b| -x(b, "n") + y(b, "n")),
    ("add_neg", |b| x(b, "n") - -y(b, "n")),
    ("reuse_product", |b| {
        let (x, y) = (x(b, "n"), y(b, "n"));
        (x * y).exp() + y * x
    }),
    ("select_constant", |b| x(b, "n1").where_true(b.scalar(true, DType::Bool), y(b, "nm"))),
    ("select_constant", |b| x(b, "n1").where_true(b.scalar(false, DType::Bool), y(b, "nm"))),
    ("select_same", |b| {
        let x = x(b, "n1");
        x.where_true(mask(b, "nm"), x)
    }),
    ("select_of_select", |b| {
        let mask = mask(b, "nm");
        x(b, "n1").where_true(mask, wild(b, "nm")).where_true(mask, y(b, "1m"))
    }),
    ("select_of_select", |b| {
        let mask = mask(b, "n");
        x(b, "n").unless(mask, 1.0).unless(mask, 2.0)
    }),
    ("select_of_neg", |b| (-x(b, "nm")).where_true(mask(b, "n1"), 0.0) + 1.0),
    ("select_of_neg", |b| y(b, "n") + (-x(b, "n")).unless(mask(b, "n"), 0.0)),
    ("join_selects", |b| {
        let mask = mask(b, "n1");
        x(b, "nm").unless(mask, 0.0) + y(b, "1m").where_true(mask, 0.0)
    }),
    ("join_nested_selects", |b| {
        let mask = mask(b, "n");
        k(b, "n") + x(b, "n").where_true(mask, 0.0) + y(b, "n").unless(mask, 0.0)
    }),
    ("divide_by_root", |b| x(b, "nm") / k(b, "n1").abs().sqrt()),
    ("divide_by_root", |b| x(b, "nm") / wild(b, "n1").sqrt()),
    ("exact_inverse", |b| x(b, "n") / -0.25),
    ("scaled_quotient", |b| 0.7 * (x(b, "n") / 6.0)),
    ("erf_of_quotient", |b| (x(b, "n") / 1.4).erf()),
    ("small_power", |b| (0..5).fold(x(b, "n").pow(-1), |total, k| total + y(b, "n").pow(k))),
    ("small_power", |b| {
        [-4.0, -1.5, 0.5, 7.0].iter().fold(y(b, "n"), |y, &k| y.abs().pow(k).tanh())
    }),
    ("small_power", |b| input(b, "x", DType::I32, "n").pow(-1)),
    ("cast_round_trip", |b| input(b, "x", DType::BF16, "n").cast(DType::F32).cast(DType::BF16)),
    ("drop_centred", |b| (g(b, "nm") + centred(x(b, "nm"), "m") * k(b, "n1")).sum(&[1])),
    ("drop_centred", |b| (centred(x(b, "n5"), "5") / k(b, "") - g(b, "n1")).sum(&[0, 1])),
    ("drop_centred", |b| {
        let z = k(b, "n1") * centred(x(b, "nm"), "m");
        (z + g(b, "nm") + -(z + z)).sum(&[1])
    }),
    ("drop_centred", |b| (g(b, "n5") + centred_about(x(b, "n5"), k(b, "n1"))).sum(&[1])),
    ("merge_reductions", |b| g(b, "nm2").sum(&[1]).sum(&[0])),
    ("merge_reductions", |b| x(b, "nm").reduce(ReduceOp::Max, &[0]).reduce(ReduceOp::Max, &[1])),
    ("sum_of_neg", |b| (-x(b, "nm")).sum(&[1])),
    ("sum_of_broadcast", |b| x(b, "n1m").broadcast(&dims("nnm")).sum(&[1, 2])),
    ("sum_of_broadcast", |b| x(b, "n1").broadcast(&dims("n4")).sum(&[0])),
    ("sum_of_broadcast", |b| wild(b, "1n1").broadcast(&dims("2nn")).sum(&[2])),
    ("sum_of_broadcast", |b| wild(b, "21").broadcast(&dims("20")).sum(&[1]) + x(b, "n1").sum(&[0])),
    ("pull_factor", |b| (g(b, "nm") * k(b, "n1")).sum(&[1])),
    ("pull_factor", |b| (k(b, "n1") * g(b, "nm")).sum(&[0, 1])),
    ("pull_factor", |b| (g(b, "nm") / wild(b, "n1")).sum(&[1])),
    ("pull_factor", |b| (g(b, "nm") * wild(b, "n1")).sum(&[0, 1])),
    ("pull_factor", |b| (input(b, "x", DType::I32, "n") * 1_000_000_007).sum(&[0])),
    ("pull_nested_factor", |b| (g(b, "nm") * (k(b, "n1") * centred(x(b, "nm"), "m"))).sum(&[1])),
    ("pull_nested_factor", |b| (g(b, "nm") / wild(b, "n1") * centred(x(b, "nm"), "m")).sum(&[1])),
    ("reuse_partial_sum", |b| {
        let g = g(b, "nm2");
        g.sum(&[0, 1, 2]) * g.sum(&[1, 2])
    }),
];

/// Near misses, which all the rules together must leave as they are.
const UNCHANGED: &[(&str, Case)] = &[
    ("a cast that rounds", |b| x(b, "n").cast(DType::F32).cast(DType::F64)),
    ("a slice beside the data", |b| every(spread(x(b, "n3"), 1, 2), 0, 3, 2)),
    ("a square's transpose", |b| x(b, "nn").transpose(&[1, 0])),
    ("mixed axes", |b| x(b, "21").broadcast(&dims("23")).reshape(&dims("32"))),
    ("zero less x", |b| 0.0 - x(b, "n")),
    ("one over x", |b| 1.0 / x(b, "n")),
    ("an inverse that rounds", |b| x(b, "n") / 49.0),
    ("an inverse that may overflow", |b| x(b, "nm") / k(b, "n1")),
    ("a root that is used once", |b| x(b, "n") / k(b, "n").sqrt()),
    ("a negation beside 1", |b| y(b, "n") + (-x(b, "n")).unless(mask(b, "n"), 1.0)),
    ("selects of two conditions", |b| {
        let (x, y) = (x(b, "n"), y(b, "n"));
        x.where_true(x.gt(0.0), 0.0) + y.unless(y.gt(0.0), 0.0).unless(x.lt(y), 0.0)
    }),
    ("selects of one side", |b| {
        let mask = mask(b, "n");
        x(b, "n").where_true(mask, 0.0) + y(b, "n").where_true(mask, 0.0)
    }),
    ("times zero", |b| x(b, "n") * 0.0),
    ("a mask", |b| x(b, "nm").where_true(mask(b, "n1"), 0.0).sum(&[1])),
    ("scaled after centring", |b| centred(x(b, "nm"), "m") * k(b, "n1")),
    ("a varying factor", |b| (g(b, "nm") + centred(x(b, "nm"), "m") * k(b, "1m")).sum(&[1])),
    ("another count", |b| (g(b, "nm") + centred(x(b, "nm"), "n")).sum(&[1])),
    ("another axis", |b| (g(b, "nm") + centred(x(b, "nm"), "m")).sum(&[0])),
    ("a varying shift", |b| (g(b, "n5") + centred_about(x(b, "n5"), k(b, "n5"))).sum(&[1])),
    ("a centred term that may be NaN", |b| (y(b, "nm") + centred(x(b, "nm"), "m")).sum(&[1])),
    ("a weight that may be 0", |b| (x(b, "nm") * k(b, "n1")).sum(&[1])),
    ("a cotangent that may be 0", |b| (x(b, "nm") * g(b, "n1")).sum(&[1])),
    ("a masked cotangent", |b| (g(b, "nm") * k(b, "n1") * x(b, "nm")).sum(&[1])),
    ("sums in a written order", |b| x(b, "nm").sum(&[1]).sum(&[0])),
    ("a quotient under floor", |b| (x(b, "n") / 6.0 * 0.7).floor()),
    ("a quotient that may overflow", |b| x(b, "n") / 0.3 * 0.7),
    ("a root under a cast", |b| (x(b, "nm") / k(b, "n1").sqrt()).cast(DType::I32)),
    ("a cube under ==", |b| x(b, "n").pow(3).eq(y(b, "n"))),
    ("an integer mean", |b| {
        let x = input(b, "x", DType::I32, "n5");
        (x + (x - x.sum(&[1]) / 5)).sum(&[1])
    }),
    ("an integer quotient", |b| (input(b, "x", DType::I32, "n") / 2).sum(&[0])),
    ("a sum of maxima", |b| x(b, "nm").reduce(ReduceOp::Max, &[0]).sum(&[1])),
    ("squares kept from overflow", |b| {
        let scaled = g(b, "nm") / k(b, "n1");
        (scaled * scaled).sum(&[1])
    }),
];

fn x<'b>(builder: &'b Builder, shape: &str) -> Tracer<'b> {
    input(builder, "x", DType::F64, shape)
}

fn y<'b>(builder: &'b Builder, shape: &str) -> Tracer<'b> {
    input(builder, "y", DType::F64, shape)
}

fn k<'b>(builder: &'b Builder, shape: &str) -> Tracer<'b> {
    input(builder, "k", DType::F64, shape)
}

fn g<'b>(builder: &'b Builder, shape: &str) -> Tracer<'b> {
    builder.apply(Op::Cotangent, &[input(builder, "g", DType::F64, shape)])
}

fn wild<'b>(builder: &'b Builder, shape: &str) -> Tracer<'b> {
    input(builder, "wild", DType::F64, shape)
}

fn mask<'b>(builder: &'b Builder, shape: &str) -> Tracer<'b> {
    input(builder, "mask", DType::Bool, shape)
}

fn every(x: Tracer, start: i64, length: i64, step: i64) -> Tracer {
    x.slice_axis(1, Window { start: start.into(), length: length.into(), step })
}

fn spread(x: Tracer, start: i64, step: i64) -> Tracer {
    x.pad_axis(1, Window { start: start.into(), length: 7.into(), step }, 5.0)
}

fn centred<'b>(x: Tracer<'b>, count: &str) -> Tracer<'b> {
    x - x.sum(&[1]) / &dims(count).iter().product::<Dim>()
}

fn centred_about<'b>(x: Tracer<'b>, shift: Tracer<'b>) -> Tracer<'b> {
    x - (shift - (shift - x).sum(&[1]) / &x.count(&[1]))
}

#[test]
fn every_rule_has_a_case() {
    let tested = FIRING.iter().map(|&(name, _)| name).unique().sorted().collect_vec();
    assert_eq!(tested, rules::all().map(|rule| rule.name).sorted().collect_vec());
}

#[test]
fn each_rule_fires_and_keeps_the_results() {
    // A rule that only makes way for others needs them to lower the cost.
    let helpers = ["add_neg", "hoist_broadcast", "identity", "times_one"];
    for (position, &(name, case)) in FIRING.iter().enumerate() {
        let (graph, case) = (graph_of(|b| vec![case(b)]), format!("case {position}, {name}"));
        let (with, mut without) = (rules::all(), Vec::new());
        let with = with.filter(|rule| rule.name == name || helpers.contains(&rule.name));
        let with = with.collect_vec();
        without.extend(with.iter().filter(|rule| rule.name != name));
        let rewritten = rewrite_with(&graph, &with).unwrap();
        assert!(rewritten != rewrite_with(&graph, &without).unwrap(), "{case}: did not fire");
        assert_agree(&graph, &rewritten, &case);
        assert_agree(&graph, &rewrite(&graph).unwrap(), &case);
    }
}

#[test]
fn near_misses_are_left_alone() {
    for &(name, case) in UNCHANGED {
        let graph = graph_of(|b| vec![case(b)]);
        assert!(rewrite(&graph).unwrap() == rewrite_with(&graph, &[]).unwrap(), "{name}");
    }
}
