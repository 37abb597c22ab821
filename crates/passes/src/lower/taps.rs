//! Full unrolling: finds the reductions over windows that are small enough to write out.

use gradfuse_ir::{BinaryOp, Dim, Graph, Op, OpKind, Value};
use itertools::Itertools;

/// A 5x5 window.
const MOST_TAPS: i64 = 25;

/// Each position along the axes with these `lengths`, if they are few, and `windows` is unfolded
/// or gathered, perhaps with weights.
/// Written out, a reduction over them stays in registers.
pub(super) fn few_taps(graph: &Graph, windows: Value, lengths: &[Dim]) -> Option<Vec<Vec<Dim>>> {
    let mut source = windows;
    let is_weighted = |op: &Op| *op == Op::Binary(BinaryOp::Mul);
    while graph.op(source.node).kind() == OpKind::Permutation
        || source == windows && is_weighted(graph.op(source.node))
    {
        source = graph.operands(source.node)[0];
    }
    let count = lengths.iter().product::<Dim>().as_constant()?;
    let is_few = matches!(graph.op(source.node), Op::Unfold(_) | Op::Gather { .. })
        && (1..=MOST_TAPS).contains(&count);
    let axes = lengths.iter().filter_map(Dim::as_constant).map(|length| (0..length).map(Dim::from));
    is_few.then(|| axes.multi_cartesian_product().collect())
}
