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

use gradfuse_ir::limits::MAX_RANK;
use gradfuse_ir::{
    Builder, DType, Dim, Graph, NodeId, Op, OpKind, Result, Scan, Tracer, Value, Window,
};
use itertools::{Itertools, chain, izip};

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
        let mut all = chain(read.iter().copied(), nodes.iter().flat_map(|&id| body.results(id)));
        let is_possible = nodes.iter().all(|&id| takes_batch_axes(body, id))
            && all.all(|it| batch_rank + body.ty(it).rank() < MAX_RANK);
        (is_possible && stays_lean && !nodes.is_empty()).then_some(Self { scan, nodes, stacked })
    }

    /// Adds the scan and then the tail, and gives the results that the scan had.
    fn after_scan<'b>(&self, operands: &[Tracer<'b>]) -> Result<Vec<Tracer<'b>>> {
        let (scan, body, counts) = (self.scan, &*self.scan.body, operands[0]);
        let (builder, leading) =
            (counts.builder(), [counts.shape(), vec![scan.steps.clone()]].concat());
        let stacking = Scan { body: Arc::new(self.body_with_stacks()?), ..scan.clone() };
        let mut results = builder.add(Op::Scan(stacking), operands)?;
        let stacks = results.split_off(body.outputs().len());

        let (_, sequences, captured) = scan.split(&operands[1..]);
        let captured = captured.iter().map(|it| it.unsqueeze(&[counts.rank()]));
        let given = chain!(sequences.iter().copied(), captured, stacks);
        let known =
            chain(values(body.inputs()).split_off(scan.carries), self.stacked.iter().copied());
        let mut known: HashMap<_, _> = izip!(known, given).collect();
        for &id in &self.nodes {
            let _at = builder.at(body.location(id).clone());
            let operand = |value: &Value| {
                let own = known
                    .get(value)
                    .copied()
                    .unwrap_or_else(|| builder.apply(body.op(value.node).clone(), &[]));
                own.broadcast(&[&leading[..], &body.ty(*value).shape].concat())
            };
            let operands = body.operands(id).iter().map(operand).collect_vec();
            let result = with_batch_axes(body, id, &operands, &leading)?;
            known.extend(body.results(id).map(|value| (value, result)));
        }

        let has_step = builder
            .iota(&scan.steps, DType::I64)
            .lt(counts.cast(DType::I64).unsqueeze(&[counts.rank()]));
        for (result, output) in izip!(&mut results, values(body.outputs())) {
            if self.nodes.contains(&output.node) {
                let own_axes = (leading.len()..result.rank()).collect_vec();
                let zero = builder.scalar(0, result.dtype());
                *result = known[&output].where_true(has_step.unsqueeze(&own_axes), zero);
            }
        }
        Ok(results)
    }

    fn body_with_stacks(&self) -> Result<Graph> {
        let (body, builder) = (&*self.scan.body, Builder::new());
        let copies = builder.replay(body, &builder.inputs_of(body), |id, it| {
            builder.add(body.op(id).clone(), it)
        })?;
        for (position, value) in chain(&values(body.outputs()), &self.stacked).enumerate() {
            builder.output(&format!("out{position}"), copies[value]);
        }
        builder.finish()
    }
}

fn takes_batch_axes(body: &Graph, id: NodeId) -> bool {
    match body.op(id) {
        Op::Pad(_) => is_literal(body, body.operands(id)[1]),
        Op::Reduce { .. } | Op::Reshape(_) | Op::Broadcast(_) | Op::Transpose(_) | Op::Slice(_) => {
            true
        }
        op => op.kind() == OpKind::Elementwise,
    }
}

/// The op on operands that all have the `leading` axes before their own.
fn with_batch_axes<'b>(
    body: &Graph,
    id: NodeId,
    operands: &[Tracer<'b>],
    leading: &[Dim],
) -> Result<Tracer<'b>> {
    let (x, shape) = (operands[0], [leading, &body.node(id).types[0].shape].concat());
    let shifted = |axes: &[usize]| axes.iter().map(|axis| leading.len() + axis).collect_vec();
    let windows = |own: &[Window]| {
        chain(leading.iter().map(|length| Window::contiguous(0, length)), own.to_vec()).collect()
    };
    let aligned = |it: &Tracer<'b>| {
        it.unsqueeze(&(leading.len()..).take(shape.len() - it.rank()).collect_vec())
    };
    Ok(match body.op(id) {
        Op::Reduce { op, axes } => x.reduce(*op, &shifted(axes)),
        Op::Reshape(_) => x.reshape(&shape),
        Op::Broadcast(_) => aligned(&x).broadcast(&shape),
        Op::Transpose(order) => x.transpose(&chain(0..leading.len(), shifted(order)).collect_vec()),
        Op::Slice(own) => x.slice(windows(own)),
        Op::Pad(own) => {
            x.pad(windows(own), x.builder().apply(body.op(body.operands(id)[1].node).clone(), &[]))
        }
        op => x.builder().elementwise(op.clone(), &operands.iter().map(aligned).collect_vec())?,
    })
}

fn is_literal(body: &Graph, value: Value) -> bool {
    matches!(body.op(value.node), Op::Scalar(..) | Op::Dim(..) | Op::Iota(..))
}

fn values<'g>(named: impl Iterator<Item = (&'g str, Value)>) -> Vec<Value> {
    named.map(|(_, value)| value).collect()
}
