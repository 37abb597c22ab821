//! Printed text reads back as the same graph.

use std::collections::BTreeSet;

use gradfuse_ir::composite::definitions;
use gradfuse_ir::text::{self, print, print_with_weights};
use gradfuse_ir::{Builder, DType, Dim, Graph, Op, Scalar, Tensor, Type, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{graph, parse};

/// Whether the graphs differ at most in where their inputs and scalars come among the nodes.
fn same_graph(a: &Graph, b: &Graph) -> bool {
    let is_floating = |op: &Op| matches!(op, Op::Input { .. } | Op::Scalar(..));
    let ordered = |g: &Graph| g.node_ids().filter(|&id| !is_floating(g.op(id))).collect::<Vec<_>>();
    let (order_a, order_b) = (ordered(a), ordered(b));
    let same_value = |x: Value, y: Value| match is_floating(a.op(x.node)) {
        true => a.op(x.node) == b.op(y.node),
        false => {
            x.result == y.result && order_a.binary_search(&x.node) == order_b.binary_search(&y.node)
        }
    };
    let same_port = |(x, y): ((&str, Value), (&str, Value))| x.0 == y.0 && same_value(x.1, y.1);
    let sizes = |g: &Graph| (g.node_count(), g.inputs().len(), g.outputs().len());
    let same_node = |(&x, &y)| {
        let same_op = match (a.op(x), b.op(y)) {
            (Op::Scan(p), Op::Scan(q)) => {
                same_graph(&p.body, &q.body)
                    && *p == gradfuse_ir::Scan { body: p.body.clone(), ..q.clone() }
            }
            (p, q) => p == q,
        };
        let (xs, ys) = (a.operands(x), b.operands(y));
        same_op && xs.len() == ys.len() && xs.into_iter().zip(ys).all(|(x, y)| same_value(x, y))
    };
    (sizes(a), order_a.len(), a.requirements()) == (sizes(b), order_b.len(), b.requirements())
        && a.inputs().zip(b.inputs()).chain(a.outputs().zip(b.outputs())).all(same_port)
        && order_a.iter().zip(&order_b).all(same_node)
}

/// Checks the graph, and the primitives that its composites stand for.
pub fn assert_round_trips(graph: &Graph) {
    let expanded = graph.rebuild(|builder, id, operands| match graph.op(id) {
        Op::Composite(composite) => composite.expand(builder, operands),
        op => builder.add(op.clone(), operands),
    });
    for graph in [graph, &expanded.unwrap()] {
        let text = print(graph);
        let read = parse(&text);
        assert_eq!(print(&read), text);
        assert!(same_graph(graph, &read), "{text}");
    }
}

#[test]
fn canonical_text_is_a_fixed_point() {
    let source = include_str!("primitives.gf");
    assert_eq!(print(&parse(source)), source);
    assert_round_trips(&parse(source));
}

#[test]
fn every_composite_round_trips() {
    let mut source = String::from(
        "input x: f16[B, 4, T]\ninput c: f32[4]\ninput labels: i64[B, L]\ninput n: i32[B]
        output a = ctc_loss(x, labels, n, n, blank=-1, reduction=\"sum\", zero_infinity=true)
        output b = batch_norm(x, _, c, c, c, epsilon=1e-30)
        output c = group_norm(x, bias=c, groups=2)
        output m = unsqueeze(x, [0, -1]), o = squeeze(x, 0), p = split(x, 1), q = clip(x, _, 2)
        r, s = ctc_align(x, labels, n, n, time_major=false)
        output r, t = rnnt_loss(broadcast(x[:, :, None], [B, 4, L + 1, T]), labels, n, n, blank=-1)
        u, v = top_k(x, 2, smallest=true)
        output u, w = dft(x[..., None], length=12), y = random_uniform(x, n[0]), z = random_normal(x, n[0], 3)
        output d = logaddexp(x, 1), f = mod(x, 2), g = matmul(c, c)
        output h = conv(x, x, strides=2, auto_pad=\"SAME_LOWER\"), i = max_pool(x, [T], ceil_mode=true)
        output j = conv_transpose(x, transpose(x, [1, 0, 2]), output_shape=[2 * T])
        output k = average_pool(x, 3, pads=[1, 1]), l = resize(x, scales=[1, 0.7, 2], mode=\"cubic\")
        output e = strided_slice(x, [_, -9223372036854775808, B - 2], [9223372036854775807, _, -1], [1, 3, -2])\n",
    );
    let names =
        |graph: &Graph| -> BTreeSet<_> { graph.node_ids().map(|id| graph.op(id).name()).collect() };
    let special = names(&graph(&source));
    for name in definitions().map(|each| each.name).filter(|&name| !special.contains(name)) {
        source += &format!("output {name} = {name}(x)\n");
    }
    let graph = graph(&source);
    assert!(definitions().all(|each| names(&graph).contains(each.name)));
    assert_round_trips(&graph);
}

#[test]
fn large_tensors_go_to_the_weights_file() {
    let values = format!("f32[100] = {:?}", (0..100).collect::<Vec<_>>());
    let graph = graph(&format!(
        "weight __metadata__: {values}\nweight w: {values}\nweight small: i32[1] = [7]
        output y = scan(carry h = w, steps=3) {{
          constant w: {values}
          return h + w
        }}"
    ));
    let (source, tensors) = print_with_weights(&graph, "a \"b\".safetensors");
    assert_eq!(Vec::from_iter(tensors.keys()), ["__metadata__.0", "w", "w.2"]);
    let read = text::parse(&source, &mut |name| {
        assert_eq!(name, "a \"b\".safetensors");
        Ok(tensors.clone())
    });
    assert!(same_graph(&graph, &read.unwrap()));
    assert_eq!(print_with_weights(&Graph::default(), "unused").0, "gradfuse 1\n");
}

#[test]
fn a_long_graph_round_trips() {
    let builder = Builder::new();
    let x = builder.input("x", Type::new(DType::F32, ["B", "T"]));
    builder.output("y", (0..50_000).fold(x, |y, n| (y * f64::from(n % 7)).labelled("same") + x));
    let text = print(&builder.finish().unwrap());
    assert!(text.lines().count() > 100_000);
    assert!(print(&parse(&text)) == text);
}

#[test]
fn an_f32_that_rounding_twice_would_miss_round_trips() {
    let builder = Builder::new();
    let floats = [0x15ae_43fd, 0x15ae_43fe].map(|bits| f64::from(f32::from_bits(bits)));
    builder.output("y", builder.constant(Tensor::from_values(DType::F32, &[2], floats).unwrap()));
    assert_round_trips(&builder.finish().unwrap());
}

fn name() -> impl Strategy<Value = String> {
    let awkward = ["", "_", "input", "return", "scan", "F32", "Inf", "v0", "/a/b:0", "p2o.Dim.0"];
    let character = prop_oneof![any::<char>(), prop::sample::select(&['`', '"', '\\', '\n', '#'])];
    prop_oneof![
        prop::sample::select(awkward.to_vec()).prop_map(String::from),
        prop::collection::vec(character, 0..4).prop_map(String::from_iter),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_name_round_trips([input, dim, label, output] in [name(), name(), name(), name()]) {
        let builder = Builder::new();
        let x = builder.input(&input, Type::new(DType::F32, [Dim::symbol(&dim)]));
        let y = (x.exp().labelled(&label) / &Dim::symbol(&dim)).labelled(&dim);
        builder.output(&output, y);
        assert_round_trips(&builder.finish().unwrap());
    }

    #[test]
    fn any_number_round_trips(bits: u64, float in prop::num::f64::ANY, single in prop::num::f32::ANY) {
        let values = [f64::from_bits(bits), float, single.into(), -f64::NAN].map(Scalar::Float);
        let values = [&values[..], &[Scalar::Int(bits as i64), Scalar::Int(i64::MIN)]].concat();
        let builder = Builder::new();
        for dtype in <DType as strum::IntoEnumIterator>::iter() {
            let tensor = Tensor::from_values(dtype, &[2, 3], values.clone()).unwrap();
            builder.output(&dtype.to_string(), builder.constant(tensor));
            for (at, &value) in values.iter().enumerate() {
                builder.output(&format!("{dtype}_{at}"), builder.scalar(value, dtype));
            }
        }
        assert_round_trips(&builder.finish().unwrap());
    }
}
