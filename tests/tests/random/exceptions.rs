//! Where a pass may give another NaN or infinity than the written graph does.

use std::cell::Cell;

use gradfuse::{Graph, ReduceOp, Scalar, Tensors};
use gradfuse_ir::{Op, interpret_tampering};

/// Other outputs that the graph may give. They differ only in what such a case reaches.
pub fn alternatives(graph: &Graph, inputs: &Tensors) -> impl Iterator<Item = Tensors> {
    let numbers = [1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY].into_iter();
    let gradients = numbers.filter_map(|number| simplified_gradients(graph, inputs, number));
    let filters = [false, true].into_iter();
    gradients.chain(filters.filter_map(|is_derived| with_wild_filters(graph, inputs, is_derived)))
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

/// A filter that is not finite gives NaN in place of an infinity. In a derived gradient it also
/// meets the zeros around the image.
fn with_wild_filters(graph: &Graph, inputs: &Tensors, is_derived: bool) -> Option<Tensors> {
    let has_wild_filter = Cell::new(false);
    let run = interpret_tampering(graph, inputs, &|op, _, operands, result| match op {
        Op::Contract(contraction) => {
            let has_taps =
                contraction.result.last().is_some_and(|it| contraction.left.contains(it));
            let filter = operands[usize::from(!has_taps)];
            has_wild_filter
                .set(has_wild_filter.get() || filter.iter().any(|it| !it.as_f64().is_finite()));
        }
        Op::OverlapAdd(_) if has_wild_filter.get() => {
            let reached = result.iter_mut().filter(|it| is_derived || it.as_f64().is_infinite());
            reached.for_each(|it| *it = Scalar::Float(f64::NAN));
        }
        _ => {}
    });
    Some(run.ok()?.into_iter().filter(|(name, _)| !is_derived || name.contains("_by_")).collect())
}
