//! Keeps a transposed convolution's filter finite, since `polyphase.rs` pads its image with zeros.
//!
//! A tap that is infinite or NaN would turn those zeros into NaN, at edges that it never reaches:
//!
//! ```text
//! overlap_add(x * w)  ->  overlap_add(x * select(finite(w), w, 0)),
//!                         or NaN where overlap_add(1 * !finite(w)) > 0
//! ```
//!
//! A constant filter that is finite needs none of this. Nor does a derived gradient, which is the
//! padded convolution that other frameworks compute too.

use gradfuse_ir::{Contraction, DType, Graph, Op, ReduceOp, Result, Slide, Tracer, Type};
use itertools::Itertools;

use crate::graph::axes::unshuffled;
use crate::graph::rewrite::{Provenance, provenances};

/// `graph` must be decomposed, and still have its cotangents marked.
pub fn make_filters_finite(graph: &Graph) -> Result<Graph> {
    if !graph.node_ids().any(|id| matches!(graph.op(id), Op::OverlapAdd(_))) {
        return Ok(graph.clone());
    }
    let provenances = provenances(graph);
    graph.rebuild(|builder, id, operands| match graph.op(id) {
        Op::OverlapAdd(slides)
            if provenances[id.index()] == Provenance::Forward
                && let Some(sum) = with_finite_filter(operands[0], slides) =>
        {
            Ok(vec![sum])
        }
        op => builder.add(op.clone(), operands),
    })
}

fn with_finite_filter<'b>(windows: Tracer<'b>, slides: &[Slide]) -> Option<Tracer<'b>> {
    let Op::Contract(contraction) = windows.op() else { return None };
    let overlaps = slides.iter().any(|slide| !(-slide.span() + slide.step).is_nonnegative());
    let (outer, taps) = contraction.result.split_at(windows.rank() - slides.len());
    let positions = slides.iter().map(|slide| outer[slide.axis]).collect_vec();
    let side = contraction.operands().iter().position(|letters| {
        taps.iter().all(|it| letters.contains(it))
            && !positions.iter().any(|it| letters.contains(it))
    });
    let side = side.filter(|_| overlaps && windows.dtype().is_float())?;
    let (mut operands, letters) = (windows.operands(), contraction.operands()[side]);
    if matches!(unshuffled(operands[side]).op(), Op::Constant { tensor, .. } if tensor.is_finite())
    {
        return None;
    }

    let _at = windows.builder().at(windows.location());
    let is_finite = operands[side].abs().lt(f64::INFINITY);
    operands[side] = operands[side].where_true(is_finite, 0.0);
    let sum = operands[0].contract(operands[1], contraction.clone()).overlap_add(slides.to_vec());

    // The axes of the result that the filter lacks get length 1, but for the positions.
    let summed = letters.iter().positions(|it| !contraction.result.contains(it)).collect_vec();
    let wild_taps =
        (!is_finite).cast(DType::F32).reduce(ReduceOp::Max, &summed).max(0.0).squeeze(&summed);
    let right = letters.iter().copied().filter(|it| contraction.result.contains(it)).collect_vec();
    let lengths = windows.shape();
    let (left, shape): (Vec<_>, Vec<_>) = (outer.iter().zip(lengths))
        .filter(|(letter, _)| !right.contains(letter))
        .map(|(letter, length)| {
            (*letter, if positions.contains(letter) { length } else { 1.into() })
        })
        .unzip();
    let ones = windows.builder().full(1.0, &Type::new(DType::F32, shape));
    let hits = ones.contract(wild_taps, Contraction { left, right, result: contraction.result });
    Some(sum.unless(hits.overlap_add(slides.to_vec()).gt(0.0), f64::NAN))
}
