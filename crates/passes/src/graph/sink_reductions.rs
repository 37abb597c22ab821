//! Loop distribution for scans: a reduction that no carry needs leaves the time loop, with all that is
//! computed from it. Its operands are stacked, and it then runs for all steps at once.
//!
//! ```text
//! scan(carry a) { return f(a), sum(a) * x }      stack = scan(carry a) { return f(a), a }
//!                                                select(t < count, sum(stack, last axis) * x, 0)
//! ```
//!
//! The gradient of a value that a step broadcasts is such a reduction. Where many threads run a step,
//! they would meet for it at each one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gradfuse_ir::{Builder, DType, Dim, Graph, NodeId, Op, Result, Scan, Tracer, Value};
use itertools::{Itertools, chain, izip};

use super::batch::{takes_leading_axes, with_leading_axes};
use crate::target::MachineModel;

/// At any sizes, the new stacks are at most this many times a sequence that the scan reads or gives.
const MOST_GROWTH: i64 = 2;

/// [`crate::prune`] must follow, to take the old step outputs away.
pub(crate) fn sink_reductions(graph: &Graph, machine: &MachineModel) -> Result<Graph> {
    let has_scan = graph.node_ids().any(|id| matches!(graph.op(id), Op::Scan(_)));
    if machine.fusion.scans_on_one_thread || !has_scan {
        return Ok(graph.clone());
    }
    graph.rebuild(|builder, id, operands| match graph.op(id) {
        Op::Scan(scan) if let Some(tail) = Tail::of(scan, operands[0].rank()) => {
            tail.after_scan(operands)
        }
        op => builder.add(op.clone(), operands),
    })
}

/// The part of a step that leaves it.
struct Tail<'s> {
    scan: &'s Scan,
    nodes: Vec<NodeId>,
    /// What they read of the rest of the step, but for its literals, sequences and captured values.
    stacked: Vec<Value>,
}

impl<'s> Tail<'s> {
    fn of(scan: &'s Scan, batch_rank: usize) -> Option<Self> {
        let body = &*scan.body;
        let (inputs, outputs) = (values(body.inputs()), values(body.outputs()));
        let mut carried: HashSet<_> = outputs[..scan.carries].iter().map(|it| it.node).collect();
        for id in body.node_ids().rev() {
            if carried.contains(&id) {
                carried.extend(body.operands(id).iter().map(|it| it.node));
            }
        }
        let mut leaving = HashSet::new();
        for id in body.node_ids().filter(|id| !carried.contains(id)) {
            if matches!(body.op(id), Op::Reduce { .. })
                || body.operands(id).iter().any(|it| leaving.contains(&it.node))
            {
                leaving.insert(id);
            }
        }
        let nodes = leaving.iter().copied().sorted().collect_vec();
        let read = nodes.iter().flat_map(|&id| body.operands(id)).unique().collect_vec();
        let is_at_hand = |it: &Value| {
            leaving.contains(&it.node)
                || is_literal(body, *it)
                || inputs[scan.carries..].contains(it)
        };
        let stacked = read.iter().copied().filter(|it| !is_at_hand(it)).collect_vec();

        let size = |value: &Value| body.ty(*value).elements();
        let replaced = outputs.iter().filter(|it| leaving.contains(&it.node));
        let added: Dim = stacked.iter().map(size).sum();
        let mut sequences = chain(replaced, scan.split(&inputs).1).map(size);
        let stays_lean = sequences.any(|it| (it * MOST_GROWTH - &added).is_nonnegative());
        let is_possible = nodes.iter().all(|&id| takes_leading_axes(body, id, batch_rank + 1));
        (is_possible && stays_lean && !nodes.is_empty()).then_some(Self { scan, nodes, stacked })
    }

    /// Adds the scan and then the tail, and gives the results that the scan had.
    fn after_scan<'b>(&self, operands: &[Tracer<'b>]) -> Result<Vec<Tracer<'b>>> {
        let (scan, body, counts) = (self.scan, &*self.scan.body, operands[0]);
        let (builder, leading) = (counts.builder(), counts.rank() + 1);
        let (mut results, stacks) = with_stacks(scan, operands, &self.stacked)?;

        let (_, sequences, captured) = scan.split(&operands[1..]);
        let captured = captured.iter().map(|it| it.unsqueeze(&[counts.rank()]));
        let given = chain!(sequences.iter().copied(), captured, stacks);
        let known =
            chain(values(body.inputs()).split_off(scan.carries), self.stacked.iter().copied());
        let mut known: HashMap<_, _> = izip!(known, given).collect();
        for &id in &self.nodes {
            let _at = builder.at(body.location(id).clone());
            let operand = |value: &Value| {
                let literal =
                    || Ok(with_leading_axes(builder, (body, value.node), &[], leading)?[0]);
                known.get(value).copied().map_or_else(literal, Ok)
            };
            let operands = body.operands(id).iter().map(operand).collect::<Result<Vec<_>>>()?;
            let results = with_leading_axes(builder, (body, id), &operands, leading)?;
            known.extend(body.results(id).zip(results));
        }

        let has_step = builder
            .iota(&scan.steps, DType::I64)
            .lt(counts.cast(DType::I64).unsqueeze(&[counts.rank()]));
        for (result, output) in izip!(&mut results, values(body.outputs())) {
            if self.nodes.contains(&output.node) {
                let own_axes = (leading..result.rank()).collect_vec();
                let zero = builder.scalar(0, result.dtype());
                let taken = known[&output].where_true(has_step.unsqueeze(&own_axes), zero);
                *result = taken.broadcast(&result.shape());
            }
        }
        Ok(results)
    }
}

/// Adds a scan that also stacks some values of its body. Gives its own results, and those stacks.
pub(super) fn with_stacks<'b>(
    scan: &Scan,
    operands: &[Tracer<'b>],
    stacked: &[Value],
) -> Result<(Vec<Tracer<'b>>, Vec<Tracer<'b>>)> {
    let (body, builder) = (&*scan.body, Builder::new());
    let copy = |id, operands: &[Tracer]| builder.add(body.op(id).clone(), operands);
    let copies = builder.replay(body, &builder.inputs_of(body), copy)?;
    let mut outputs = values(body.outputs());
    let position = |value: &Value| {
        let known = outputs[scan.carries..].iter().position(|it| it == value);
        known.map(|at| scan.carries + at).unwrap_or_else(|| {
            outputs.push(*value);
            outputs.len() - 1
        })
    };
    let positions = stacked.iter().map(position).collect_vec();
    for (position, value) in outputs.iter().enumerate() {
        builder.output(&format!("out{position}"), copies[value]);
    }
    let stacking = Scan { body: Arc::new(builder.finish()?), ..scan.clone() };
    let mut results = operands[0].builder().add(Op::Scan(stacking), operands)?;
    let stacks = positions.into_iter().map(|at| results[at]).collect();
    results.truncate(body.outputs().len());
    Ok((results, stacks))
}

fn is_literal(body: &Graph, value: Value) -> bool {
    matches!(body.op(value.node), Op::Scalar(..) | Op::Dim(..) | Op::Iota(..))
}

fn values<'g>(named: impl Iterator<Item = (&'g str, Value)>) -> Vec<Value> {
    named.map(|(_, value)| value).collect()
}
