//! Loop-invariant code motion for scans: what a step computes from captured values alone is computed
//! once, before the scan, and captured too.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gradfuse_ir::{Builder, Graph, NodeId, Op, Result, Scan, SizeHints, Tracer, Value};
use itertools::{Itertools, chain, izip};

use super::batch::{takes_leading_axes, with_leading_axes};
use crate::target::costs;

/// [`crate::prune`] must follow, to take away what is no longer captured.
pub(crate) fn hoist_from_scans(graph: &Graph) -> Result<Graph> {
    if !graph.node_ids().any(|id| matches!(graph.op(id), Op::Scan(_))) {
        return Ok(graph.clone());
    }
    let hints = SizeHints::of(graph);
    graph.rebuild(|builder, id, operands| match graph.op(id) {
        Op::Scan(scan) => with_invariants_captured(scan, operands, &hints),
        op => builder.add(op.clone(), operands),
    })
}

fn with_invariants_captured<'b>(
    scan: &Scan,
    operands: &[Tracer<'b>],
    hints: &SizeHints,
) -> Result<Vec<Tracer<'b>>> {
    let (body, builder, batch) = (&*scan.body, operands[0].builder(), operands[0].shape());
    let inputs = body.inputs().map(|(_, input)| input).collect_vec();
    let captured = scan.split(&operands[1..]).2.iter().map(|&it| unrepeated(it, batch.len()));
    let mut outside: HashMap<_, _> = izip!(scan.split(&inputs).2.to_vec(), captured).collect();
    let is_per_sample = |x: &Tracer| x.shape()[..batch.len()].iter().any(|length| !length.is(1));
    let per_sample = outside.iter().filter(|(_, x)| is_per_sample(x)).map(|(it, _)| it.node);
    let (invariant, hoisted) = invariants(scan, batch.len(), per_sample.collect(), hints);
    if hoisted.is_empty() {
        return builder.add(Op::Scan(scan.clone()), operands);
    }

    for id in body
        .node_ids()
        .filter(|id| invariant.contains(id) && !matches!(body.op(*id), Op::Input { .. }))
    {
        let _at = builder.at(body.location(id).clone());
        let operands = body.operands(id).iter().map(|it| outside[it]).collect_vec();
        outside.extend(body.results(id).zip(with_leading_axes(
            builder,
            (body, id),
            &operands,
            batch.len(),
        )?));
    }

    let inner = Builder::new();
    let arguments = inner.inputs_of(body);
    let declare = |(number, &value)| {
        (value, inner.input(&format!("invariant{number}"), body.ty(value).clone()))
    };
    let declared: HashMap<_, _> = izip!(inputs.len().., &hoisted).map(declare).collect();
    let copies = inner.replay(body, &arguments, |id, operands| {
        let results = body.results(id).zip(inner.add(body.op(id).clone(), operands)?);
        Ok(results.map(|(value, copy)| declared.get(&value).copied().unwrap_or(copy)).collect())
    })?;
    body.outputs().for_each(|(name, value)| inner.output(name, copies[&value]));
    let added =
        hoisted.iter().map(|it| outside[it].broadcast(&[&batch[..], &body.ty(*it).shape].concat()));
    let scan = Scan { body: Arc::new(inner.finish()?), ..scan.clone() };
    builder.add(Op::Scan(scan), &chain(operands.to_vec(), added).collect_vec())
}

/// The nodes that are the same in every step, and those of their values that are worth capturing.
/// One that differs `per_sample` must be no larger than the state, since each sample stores its own.
fn invariants(
    scan: &Scan,
    batch_rank: usize,
    mut per_sample: HashSet<NodeId>,
    hints: &SizeHints,
) -> (HashSet<NodeId>, Vec<Value>) {
    let (body, inputs) = (&*scan.body, scan.body.inputs().map(|(_, input)| input).collect_vec());
    let size = |value: &Value| hints.elements(body.ty(*value));
    let state = inputs[..scan.carries + scan.sequences].iter().map(size).max().unwrap_or(0);
    let largest = inputs.iter().map(size).max().unwrap_or(0);
    let fits = |value: &Value, per_sample: &HashSet<NodeId>| {
        size(value) <= if per_sample.contains(&value.node) { state } else { largest }
    };
    let mut invariant: HashSet<_> = scan.split(&inputs).2.iter().map(|it| it.node).collect();
    // Those that do some work on a captured value.
    let (mut is_captured, mut costly) = (invariant.clone(), HashSet::new());
    for id in body.node_ids().filter(|&id| !matches!(body.op(id), Op::Input { .. })) {
        let operands = body.operands(id);
        per_sample.extend(operands.iter().any(|it| per_sample.contains(&it.node)).then_some(id));
        let is_small = costs::arithmetic(body.op(id)) == 0
            || body.results(id).all(|it| fits(&it, &per_sample));
        if operands.iter().all(|it| invariant.contains(&it.node))
            && is_small
            && takes_leading_axes(body, id, batch_rank)
        {
            invariant.insert(id);
            let reads =
                |nodes: &HashSet<NodeId>| operands.iter().any(|it| nodes.contains(&it.node));
            let works = costs::arithmetic(body.op(id)) > 0 && !matches!(body.op(id), Op::Cast(_));
            costly.extend((reads(&costly) || works && reads(&is_captured)).then_some(id));
            is_captured.extend(reads(&is_captured).then_some(id));
        }
    }
    let varying = body.node_ids().filter(|id| !invariant.contains(id));
    let used = varying.flat_map(|id| body.operands(id)).filter(|it| costly.contains(&it.node));
    let hoisted = used.filter(|it| fits(it, &per_sample)).unique().collect();
    (invariant, hoisted)
}

/// A captured value as it was before it was repeated for the samples.
fn unrepeated(x: Tracer, batch_rank: usize) -> Tracer {
    let source = matches!(x.op(), Op::Broadcast(_)).then(|| x.operands()[0]);
    source.filter(|it| it.shape().get(batch_rank..) == Some(&x.shape()[batch_rank..])).unwrap_or(x)
}
