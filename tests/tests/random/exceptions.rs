//! The documented cases in which a graph pass may remove a NaN, or add one.

use std::cell::Cell;

use gradfuse::{Graph, ReduceOp, Scalar, Tensors};
use gradfuse_ir::{Op, interpret_tampering};

pub fn may_differ(graph: &Graph, inputs: &Tensors) -> bool {
    let (found, has_wild_filter) = (Cell::new(false), Cell::new(false));
    let is_nan = |it: &Scalar| it.as_f64().is_nan();
    let run = interpret_tampering(graph, inputs, &|op, _, operands, result| match op {
        // The order of a sum that is NaN, or a factor that is taken out of it, may make it a number.
        Op::Reduce { op: ReduceOp::Sum, .. } if result.iter().any(is_nan) => found.set(true),
        // A filter that is not finite meets the zeros around a transposed convolution's image.
        Op::Contract(contraction) => {
            let has_taps =
                |letters: &[u8]| contraction.result.last().is_some_and(|it| letters.contains(it));
            let filter = operands[usize::from(!has_taps(&contraction.left))];
            has_wild_filter
                .set(has_wild_filter.get() || filter.iter().any(|it| !it.as_f64().is_finite()));
        }
        Op::OverlapAdd(_) if has_wild_filter.get() => found.set(true),
        _ => {}
    });
    run.is_ok() && found.get()
}
