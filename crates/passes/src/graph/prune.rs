//! Removes what no output or check needs, and trims each scan to what is used of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gradfuse_ir::{Builder, Graph, Nested, Op, Result, Scan, Tracer, Value};
use itertools::{Itertools, chain};

use crate::graph::flow::{ANY, Flow, body_values};

/// Drops dead nodes, and the dead carries, step outputs, sequences and captured values of scans.
/// A carry that never changes becomes a captured value. The graph's inputs all stay.
pub fn prune(graph: &Graph) -> Result<Graph> {
    // Its blocks are pruned when they are compiled.
    if graph.has_control_flow() {
        return graph.without_dead_nodes();
    }
    let graph = capture_constant_carries(graph)?;
    let checks = graph.node_ids().filter(|&id| matches!(graph.op(id), Op::Check(_)));
    let roots =
        chain!(graph.outputs().map(|(_, out)| out), checks.flat_map(|id| graph.operands(id)));
    let needed = Flow::of(&graph, ANY).upstream(roots);
    extract(&graph, &needed, graph.inputs().collect(), graph.outputs().collect())
}

/// Innermost scans go first, since a carry that they pass through may pass through the outer too.
fn capture_constant_carries(graph: &Graph) -> Result<Graph> {
    graph.rebuild(|builder, id, operands| {
        let scan = match graph.op(id).nested() {
            Some(Nested::Scan(scan)) => scan,
            Some(Nested::Composite(_) | Nested::Control(_)) | None => {
                return builder.add(graph.op(id).clone(), operands);
            }
        };
        let body = capture_constant_carries(&scan.body)?;
        let (inputs, outputs) = (body.inputs().collect_vec(), body.outputs().collect_vec());
        let is_constant = |&at: &usize| at < scan.carries && inputs[at].1 == outputs[at].1;
        let order = (0..inputs.len()).sorted_by_key(is_constant).collect_vec();
        let kept = (0..outputs.len()).filter(|at| !is_constant(at)).collect_vec();

        let reordered = Builder::new();
        let declare =
            |&at: &usize| (at, reordered.input(inputs[at].0, body.ty(inputs[at].1).clone()));
        let arguments = order.iter().map(declare).sorted_by_key(|&(at, _)| at);
        let next = reordered.inline(&body, &arguments.map(|(_, input)| input).collect_vec())?;
        kept.iter().for_each(|&at| reordered.output(outputs[at].0, next[at]));

        let carries = scan.carries - (outputs.len() - kept.len());
        let op = Op::Scan(Scan { body: Arc::new(reordered.finish()?), carries, ..scan.clone() });
        let given = chain!([operands[0]], order.iter().map(|at| operands[1 + at])).collect_vec();
        let computed: HashMap<_, _> = kept.into_iter().zip(builder.add(op, &given)?).collect();
        let result = |at| computed.get(&at).copied().unwrap_or_else(|| operands[1 + at]);
        Ok((0..outputs.len()).map(result).collect())
    })
}

/// The part of `graph` that computes the `needed` values, between these inputs and outputs.
fn extract(
    graph: &Graph,
    needed: &HashSet<Value>,
    inputs: Vec<(&str, Value)>,
    outputs: Vec<(&str, Value)>,
) -> Result<Graph> {
    let builder = Builder::new();
    for requirement in graph.requirements() {
        builder.require(&requirement.left, &requirement.right, &requirement.reason)?;
    }
    let declare = |(name, value)| (value, builder.input(name, graph.ty(value).clone()));
    let mut copies: HashMap<_, _> = inputs.into_iter().map(declare).collect();
    for id in graph.node_ids() {
        let wanted = graph.results(id).filter(|value| needed.contains(value)).collect_vec();
        let (op, operands) = (graph.op(id), graph.operands(id));
        if matches!(op, Op::Input { .. }) || wanted.is_empty() && !matches!(op, Op::Check(_)) {
            continue;
        }
        let _at = builder.at(graph.node(id).location.clone());
        let results = match op.nested() {
            Some(Nested::Scan(scan)) => {
                let operand = |position: usize| copies[&operands[position]];
                trimmed_scan(&builder, scan, operand, &wanted)?
            }
            Some(Nested::Composite(_) | Nested::Control(_)) | None => {
                let given = operands.iter().map(|operand| copies[operand]).collect_vec();
                let results = builder.add(op.clone(), &given)?;
                results.into_iter().enumerate().collect()
            }
        };
        for (result, copy) in results {
            let value = Value { node: id, result };
            copies.insert(value, graph.label(value).map_or(copy, |label| copy.labelled(label)));
        }
    }
    outputs.into_iter().for_each(|(name, value)| builder.output(name, copies[&value]));
    builder.finish()
}

/// Adds as much of `scan` as the `wanted` results need, and gives its results by their old numbers.
fn trimmed_scan<'b>(
    builder: &'b Builder,
    scan: &Scan,
    operand: impl Fn(usize) -> Tracer<'b>,
    wanted: &[Value],
) -> Result<Vec<(usize, Tracer<'b>)>> {
    let sources = body_values(scan);
    let roots = wanted.iter().map(|value| sources[value.result]);
    let needed = Flow::of_body(scan, ANY).upstream(roots);
    let (inputs, outputs) = (scan.body.inputs().collect_vec(), scan.body.outputs().collect_vec());
    let read = inputs.iter().positions(|(_, input)| needed.contains(input)).collect_vec();
    let carries = read.partition_point(|&at| at < scan.carries);
    let sequences = read.partition_point(|&at| at < scan.carries + scan.sequences) - carries;
    let stacked = wanted.iter().map(|value| value.result).filter(|&at| at >= scan.carries);
    let written = chain!(read[..carries].iter().copied(), stacked).collect_vec();

    let body = extract(
        &scan.body,
        &needed,
        read.iter().map(|&at| inputs[at]).collect(),
        written.iter().map(|&at| outputs[at]).collect(),
    )?;
    let op = Op::Scan(Scan { body: Arc::new(body), carries, sequences, ..scan.clone() });
    let given = chain!([0], read.iter().map(|at| 1 + at)).map(operand).collect_vec();
    Ok(written.into_iter().zip(builder.add(op, &given)?).collect())
}
