//! The two documented cases in which a graph pass may remove a NaN, or add one.

use std::cell::Cell;

use gradfuse::{Graph, ReduceOp, Scalar, Tensors};
use gradfuse_ir::{Op, interpret_tampering};

/// Other outputs that the graph may give. They differ only in what such a case reaches.
pub fn alternatives(graph: &Graph, inputs: &Tensors) -> impl Iterator<Item = Tensors> {
    let numbers = [1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY].into_iter();
    let gradients = numbers.filter_map(|number| simplified_gradients(graph, inputs, number));
    gradients.chain(std::iter::once_with(|| with_wild_filters(graph, inputs)).flatten())
}

/// In a derived gradient, and in no other output, a sum that is NaN may become a `number`.
fn simplified_gradients(graph: &Graph, inputs: &Tensors, number: f64) -> Option<Tensors> {
    let run = interpret_tampering(graph, inputs, &|op, _, _, result| {
        if matches!(op, Op::Reduce { op: ReduceOp::Sum, .. }) {
            let sums = result.iter_mut().filter(|sum| sum.as_f64().is_nan());
            sums.for_each(|sum| *sum = Scalar::Float(number));
        }
    });
    Some(run.ok()?.into_iter().filter(|(name, _)| name.contains("_by_")).collect())
}

/// A filter that is not finite meets the zeros around a transposed convolution's image.
fn with_wild_filters(graph: &Graph, inputs: &Tensors) -> Option<Tensors> {
    let has_wild_filter = Cell::new(false);
    let run = interpret_tampering(graph, inputs, &|op, _, operands, result| match op {
        Op::Contract(contraction) => {
            let has_taps =
                contraction.result.last().is_some_and(|it| contraction.left.contains(it));
            let filter = operands[usize::from(!has_taps)];
            has_wild_filter
                .set(has_wild_filter.get() || filter.iter().any(|it| !it.as_f64().is_finite()));
        }
        Op::OverlapAdd(_) if has_wild_filter.get() => result.fill(Scalar::Float(f64::NAN)),
        _ => {}
    });
    run.ok()
}
