//! Which values the forward steps of a scan save for the backward ones.

use gradfuse_ir::{Graph, Op, Scan, SizeHints, Value};
use itertools::{Itertools, chain};

use super::cut::{Cut, NEVER, arithmetic};
use crate::target::costs::{Cost, SPILL};

/// `step` is the body of `scan` with its gradient, for which it has further inputs and outputs.
pub(super) fn residuals(step: &Graph, scan: &Scan, hints: &SizeHints) -> Vec<Value> {
    let inputs = step.inputs().map(|(_, input)| input).collect_vec();
    let (own, cotangents) = inputs.split_at(scan.body.inputs().len());
    let (carries, sequences, _) = scan.split(own);
    // So memory stays in proportion to the state and the data, whatever a step makes of them.
    let largest = chain!(carries, sequences).map(|&input| hints.elements(step.ty(input))).max();
    let cost_to_keep = |value| match hints.elements(step.ty(value)) {
        _ if sequences.contains(&value) => 0,
        count if Some(count) > largest || is_stack(step, value) => NEVER,
        // Saving also costs 1 for each byte.
        count => count * (Cost::from(SPILL) + step.ty(value).dtype.size() as Cost),
    };
    let cut = Cut {
        graph: step,
        cost_to_compute: &|id| arithmetic(step, id, hints),
        cost_to_keep: &cost_to_keep,
    };
    let results = step.outputs().skip(scan.body.outputs().len()).map(|(_, output)| output);
    let mut kept = cut.kept(&[carries, sequences].concat(), cotangents, &results.collect_vec());
    kept.retain(|value| !sequences.contains(value));
    kept
}

/// A stack of stacks would gain an axis at each level of nested scans.
fn is_stack(step: &Graph, value: Value) -> bool {
    matches!(step.op(value.node), Op::Scan(inner) if value.result >= inner.carries)
}
