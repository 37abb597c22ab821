//! Moves into each branch and loop the constants that it captures, so that its blocks can prepare
//! their weights once. What it captures and never reads goes.

use std::collections::{BTreeSet, HashMap};

use gradfuse_ir::{Builder, Control, Graph, Op, Result, Tracer, Value};
use itertools::{Itertools, chain};

use crate::graph::constants::constant_nodes;

pub(super) fn sink_constants(graph: &Graph) -> Result<Graph> {
    let constant = constant_nodes(graph);
    let sunk = graph.rebuild(|builder, id, copies| {
        let (control, carries) = match graph.op(id) {
            Op::Control(control @ Control::If { .. }) => (control, 0),
            Op::Control(control @ Control::While { carries, .. }) => (control, *carries),
            op => return builder.add(op.clone(), copies),
        };
        let operands = &graph.operands(id)[1..];
        let read =
            control.bodies().iter().flat_map(|body| read_inputs(body)).collect::<BTreeSet<_>>();
        let passes = |&at: &usize| {
            at < carries || (read.contains(&at) && !constant[operands[at].node.index()])
        };
        let passed = (0..operands.len()).filter(passes).collect_vec();
        let with_constants = |body: &Graph| {
            let (inner, mut known) = (Builder::new(), HashMap::new());
            let argument = |(at, (name, input))| match (passes(&at), read.contains(&at)) {
                (true, _) => Ok(inner.input(name, body.ty(input).clone())),
                (false, true) => copy(&inner, graph, operands[at], &mut known),
                (false, false) => Ok(inner.full(0, body.ty(input))),
            };
            let arguments: Vec<_> = body.inputs().enumerate().map(argument).try_collect()?;
            for ((name, _), result) in body.outputs().zip(inner.inline(body, &arguments)?) {
                inner.output(name, result);
            }
            inner.finish()
        };
        let op = Op::Control(control.map(with_constants, Clone::clone)?);
        builder.add(op, &chain([copies[0]], passed.iter().map(|at| copies[1 + at])).collect_vec())
    });
    sunk?.without_dead_nodes()
}

/// The positions of those that a live node or an output reads.
fn read_inputs(body: &Graph) -> Vec<usize> {
    let live = body.live_nodes();
    let is_read = |input: Value| {
        body.users(input).any(|user| live[user.index()]) || body.outputs().any(|it| it.1 == input)
    };
    body.inputs().positions(|(_, input)| is_read(input)).collect()
}

/// Copies `root` with all that it is made from.
fn copy<'b>(
    builder: &'b Builder,
    graph: &Graph,
    root: Value,
    known: &mut HashMap<Value, Tracer<'b>>,
) -> Result<Tracer<'b>> {
    let (mut nodes, mut waiting) = (BTreeSet::new(), vec![root]);
    while let Some(value) = waiting.pop() {
        if !known.contains_key(&value) && nodes.insert(value.node) {
            waiting.extend(graph.operands(value.node));
        }
    }
    for id in nodes {
        let _at = builder.at(graph.node(id).location.clone());
        let operands = graph.operands(id).iter().map(|operand| known[operand]).collect_vec();
        known.extend(graph.results(id).zip(builder.add(graph.op(id).clone(), &operands)?));
    }
    Ok(known[&root])
}
