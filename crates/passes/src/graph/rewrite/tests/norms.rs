//! A norm with its derived gradient has only the reductions that a written one has.

use gradfuse_ir::{Attribute, Builder, DType, Graph, NodeId, Op, Tracer};
use itertools::{Itertools, iproduct};

use super::{assert_agree, input};
use crate::{decompose, gradient, rewrite, widen};

type Activation = fn(Tracer) -> Tracer;

const IDENTITY: Activation = |x| x;
const SILU: Activation = |x| x * x.sigmoid();
const RELU: Activation = |x| x.unless(x.le(0.0), 0.0);

/// The outputs are `y` and its gradients for x, scale and bias.
fn with_gradient(
    shape: &str,
    channels: &str,
    forward: impl for<'b> Fn([Tracer<'b>; 3]) -> Tracer<'b>,
) -> Graph {
    let builder = Builder::new();
    let operands = [("x", shape), ("scale", channels), ("bias", channels)];
    let y = forward(operands.map(|(name, shape)| input(&builder, name, DType::F64, shape)));
    builder.output("y", y);
    let graph = decompose(&builder.finish().unwrap()).unwrap();
    let wrt = operands.map(|(name, _)| name.to_owned());
    widen(&gradient(&graph, "y", &wrt, "d_").unwrap()).unwrap()
}

/// The full-size reductions that each output needs, and that each of those needs.
struct Passes<'g> {
    graph: &'g Graph,
    behind: Vec<Vec<NodeId>>,
}

impl<'g> Passes<'g> {
    fn of(graph: &'g Graph) -> Self {
        let size = |value| graph.ty(value).elements().evaluate_with(&|_| Some(8));
        let full = size(graph.inputs().next().unwrap().1);
        let mut behind: Vec<Vec<NodeId>> = Vec::new();
        for id in graph.node_ids() {
            let operands = graph.operands(id);
            let is_pass = matches!(graph.op(id), Op::Reduce { .. }) && size(operands[0]) == full;
            let earlier = operands.iter().flat_map(|operand| &behind[operand.node.index()]);
            behind.push(earlier.copied().chain(is_pass.then_some(id)).unique().collect());
        }
        Self { graph, behind }
    }

    fn needed_by(&self, output: &str) -> &[NodeId] {
        let (_, value) = self.graph.outputs().find(|(name, _)| *name == output).unwrap();
        &self.behind[value.node.index()]
    }
}

/// `expected` counts the passes for `y`, the further ones for x's gradient, and those for the rest.
fn assert_lean(graph: &Graph, expected: [usize; 3], case: &str) {
    let rewritten = rewrite(graph).unwrap();
    let passes = Passes::of(&rewritten);
    let forward = passes.needed_by("y");
    let backward = passes.needed_by("d_x").iter().filter(|id| !forward.contains(id)).collect_vec();
    let all = passes.behind.iter().flatten().unique().count();
    let counts = [forward.len(), backward.len(), all - forward.len() - backward.len()];
    assert_eq!(counts, expected, "{case}");
    for (a, b) in iproduct!(&backward, &backward).filter(|(a, b)| a != b) {
        assert!(!passes.behind[a.index()].contains(b), "{case}: one sum waits for the other");
    }
    assert_agree(graph, &rewritten, case);
}

fn assert_composite_is_lean(
    name: &str,
    attributes: &[(&str, Attribute)],
    activation: Activation,
    shapes: &[(&str, &str)],
    expected: [usize; 3],
) {
    for (shape, channels) in shapes {
        let graph = with_gradient(shape, channels, |operands| {
            let results = operands[0].builder().composite(name, &operands.map(Some), attributes);
            activation(results.unwrap()[0])
        });
        assert_lean(&graph, expected, &format!("{name} of {shape} with {attributes:?}"));
    }
}

const ROWS: &[(&str, &str)] = &[("489", "9"), ("bt9", "9"), ("btc", "c")];
const CHANNELS_FIRST: &[(&str, &str)] = &[("4689", "6"), ("n689", "6"), ("n6hw", "6")];
const CHANNELS_LAST: &[(&str, &str)] = &[("4896", "6"), ("nhw6", "6")];

#[test]
fn row_norms_add_only_the_column_sums() {
    assert_composite_is_lean("layer_norm", &[], IDENTITY, ROWS, [2, 2, 2]);
    assert_composite_is_lean("rms_norm", &[], IDENTITY, ROWS, [1, 1, 2]);
}

#[test]
fn channel_norms_share_their_two_sums_with_scale_and_bias() {
    let norms = [
        ("group_norm", Some(("groups", 2.into())), SILU),
        ("instance_norm", None, RELU),
        ("batch_norm", Some(("training", true.into())), RELU),
    ];
    for (name, own, follower) in norms {
        let layouts = [(false, CHANNELS_FIRST), (true, CHANNELS_LAST)];
        for ((is_last, shapes), activation) in iproduct!(layouts, [IDENTITY, follower]) {
            let attributes = own.clone().into_iter().chain([("channels_last", is_last.into())]);
            let attributes = attributes.collect_vec();
            assert_composite_is_lean(name, &attributes, activation, shapes, [2, 2, 0]);
        }
    }
}

#[test]
fn a_layer_norm_in_primitives_is_as_lean() {
    fn mean(x: Tracer) -> Tracer {
        x.sum(&[2]) / &x.count(&[2])
    }
    for (shape, channels) in ROWS {
        let graph = with_gradient(shape, channels, |[x, scale, bias]| {
            let centred = x - mean(x);
            centred / (mean(centred * centred) + 1e-5).sqrt() * scale + bias
        });
        assert_lean(&graph, [2, 2, 2], shape);
    }
}
