//! A gradient's carry that only sums the products of smaller values, as a recurrent weight's does,
//! leaves its scan. The factors are stacked, and one contraction then sums over all the steps.
//!
//! ```text
//! scan(carry g) { return g + outer(a, b) }      as, bs = scan { return a, b }
//!                                               g + contract(as, bs, "tm,tn->mn")
//! ```

use std::collections::HashMap;

use gradfuse_ir::{
    BinaryOp, Direction, Graph, NodeId, Op, OpKind, ReduceOp, Result, Scan, SizeHints, Tracer,
    Value,
};
use itertools::{Itertools, izip};

use super::batch::{contract, takes_leading_axes, with_leading_axes};
use super::constants::literal;
use super::sink_reductions::with_stacks;

/// How many times as large as its factors a carry must be, since those are kept for every step.
const LEAST_GROWTH: u128 = 4;

/// [`crate::prune`] must follow, to take the old carries away.
pub(crate) fn sink_products(graph: &Graph) -> Result<Graph> {
    let hints = SizeHints::of(graph);
    let sums: HashMap<_, _> = graph
        .node_ids()
        .map(|id| (id, Sum::all(graph, id, &hints)))
        .filter(|(_, sums)| !sums.is_empty())
        .collect();
    if sums.is_empty() {
        return Ok(graph.clone());
    }
    graph.rebuild(|builder, id, operands| {
        let (Op::Scan(scan), Some(sums)) = (graph.op(id), sums.get(&id)) else {
            return builder.add(graph.op(id).clone(), operands);
        };
        let factors = sums.iter().flat_map(|it| it.factors.clone()).unique().collect_vec();
        let (mut results, stacks) = with_stacks(scan, operands, &factors)?;
        let (stacks, time) = (izip!(factors, stacks).collect(), operands[0].rank());
        for Sum { carry, term, samples, .. } in sums {
            let total = total(scan, *term, &stacks, time + 1, &[&samples[..], &[time]].concat())?;
            let (total, initial) = (total.squeeze(&[time]), operands[1 + carry]);
            let starts_at_zero = literal(graph, graph.operands(id)[1 + carry]) == Some(0.0);
            results[*carry] = if starts_at_zero { total } else { initial.sum(samples) + total };
        }
        Ok(results)
    })
}

struct Sum {
    carry: usize,
    /// What a step adds to it.
    term: Value,
    factors: Vec<Value>,
    /// The batch axes that all its users sum along. The contraction can then do so for them.
    samples: Vec<usize>,
}

impl Sum {
    fn all(graph: &Graph, id: NodeId, hints: &SizeHints) -> Vec<Self> {
        let Op::Scan(scan) = graph.op(id) else { return Vec::new() };
        // A gradient's memory already grows with the steps, and a forward scan's need not.
        if graph.location(id).direction != Direction::Gradient {
            return Vec::new();
        }
        let (body, batch_rank) = (&*scan.body, graph.ty(graph.operands(id)[0]).rank());
        let is_output = |graph: &Graph, value| graph.outputs().filter(|it| it.1 == value).count();
        let carries = izip!(0..scan.carries, body.inputs(), body.outputs());
        let sums = carries.filter_map(|(carry, (_, old), (_, new))| {
            let is_only_summed = *body.op(new.node) == Op::Binary(BinaryOp::Add)
                && body.users(old).eq([new.node])
                && (body.users(new).count(), is_output(body, old), is_output(body, new)) == (0, 0, 1);
            let term = body.operands(new.node).into_iter().find(|&it| is_only_summed && it != old)?;
            let mut factors = Vec::new();
            find_factors(body, term, batch_rank + 1, &mut factors)?;
            let stacked: u128 = factors.iter().unique().map(|&it| hints.elements(body.ty(it))).sum();

            let result = Value { node: id, result: carry };
            let sums_along = |user: NodeId, axis: &usize| {
                matches!(graph.op(user), Op::Reduce { op: ReduceOp::Sum, axes } if axes.contains(axis))
            };
            let is_summed = |axis: &usize| {
                is_output(graph, result) == 0 && graph.users(result).all(|it| sums_along(it, axis))
            };
            let samples = (0..batch_rank).filter(is_summed).collect();
            let pays = LEAST_GROWTH * stacked <= hints.elements(body.ty(new));
            (pays && body.ty(term) == body.ty(new)).then_some(Self { carry, term, factors, samples })
        });
        sums.collect()
    }
}

/// `None` unless `term` is linear in some contractions.
fn find_factors(body: &Graph, term: Value, leading: usize, factors: &mut Vec<Value>) -> Option<()> {
    let (op, operands) = (body.op(term.node), body.operands(term.node));
    let linear = match op {
        _ if !takes_leading_axes(body, term.node, leading) => return None,
        Op::Contract(_) => {
            factors.extend(operands);
            return Some(());
        }
        Op::Binary(BinaryOp::Add | BinaryOp::Sub) if operands[0] != operands[1] => &operands[..],
        Op::Pad(_) if literal(body, operands[1]) == Some(0.0) => &operands[..1],
        _ if op.kind() == OpKind::Permutation => &operands[..],
        _ => return None,
    };
    let is_private = |&it: &Value| body.users(it).count() == 1;
    linear.iter().try_for_each(|it| {
        find_factors(body, *Some(it).filter(|it| is_private(it))?, leading, factors)
    })
}

/// The sum of `term` along the `summed` axes. Stacks are zero in the steps that were not taken.
fn total<'b>(
    scan: &Scan,
    term: Value,
    stacks: &HashMap<Value, Tracer<'b>>,
    leading: usize,
    summed: &[usize],
) -> Result<Tracer<'b>> {
    let (body, operands) = (&*scan.body, scan.body.operands(term.node));
    let builder = stacks.values().next().expect("a sum has factors").builder();
    let _at = builder.at(body.location(term.node).clone());
    if let Op::Contract(own) = body.op(term.node) {
        return Ok(contract([0, 1].map(|k| stacks[&operands[k]]), own, leading, summed));
    }
    let operands = operands.into_iter().map(|it| total(scan, it, stacks, leading, summed));
    let operands: Vec<_> = operands.try_collect()?;
    Ok(with_leading_axes(builder, (body, term.node), &operands, leading)?[0])
}
