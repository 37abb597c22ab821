//! Reduces a large window along one axis after another, so that overlapping windows share their lines.
//!
//! ```text
//! max over 13 x 13 taps  ->  max over 13 columns of (max over 13 rows)
//! ```

use gradfuse_ir::{Graph, Op, ReduceOp, Result, Slide, Tracer};
use itertools::Itertools;

/// Up to so many taps, one pass in registers beats two through memory.
const FEW_TAPS: i64 = 25;

/// `graph` must be decomposed.
pub(crate) fn separate_windows(graph: &Graph) -> Result<Graph> {
    if !graph.node_ids().any(|id| matches!(graph.op(id), Op::Unfold(_))) {
        return Ok(graph.clone());
    }
    let separated = graph.rebuild(|builder, id, operands| match graph.op(id) {
        Op::Reduce { op, axes } if let Some(y) = separated(operands[0], *op, axes) => Ok(vec![y]),
        op => builder.add(op.clone(), operands),
    });
    separated?.without_dead_nodes()
}

fn separated<'b>(windows: Tracer<'b>, op: ReduceOp, axes: &[usize]) -> Option<Tracer<'b>> {
    let Op::Unfold(slides) = windows.op() else { return None };
    let x = windows.operands()[0];
    let is_whole_window = axes.iter().copied().eq(x.rank()..windows.rank());
    (is_whole_window && pays(&slides)?).then(|| {
        let along = |x: Tracer<'b>, slide| {
            x.unfold(vec![slide]).reduce(op, &[x.rank()]).squeeze(&[x.rank()])
        };
        // The outer axes go first, since their taps are whole vectors apart.
        slides.into_iter().sorted_by_key(|slide| slide.axis).fold(x, along).unsqueeze(axes)
    })
}

/// Whether it at least halves the terms of each result. `None` if a window's size is open.
fn pays(slides: &[Slide]) -> Option<bool> {
    let (mut whole, mut apart) = (1i64, 0i64);
    for slide in slides.iter().sorted_by_key(|slide| slide.axis) {
        let size = slide.size.as_constant()?;
        whole = whole.checked_mul(size)?;
        apart = apart.checked_mul(slide.step)?.checked_add(size)?;
    }
    Some(whole > FEW_TAPS && whole / 2 >= apart)
}
