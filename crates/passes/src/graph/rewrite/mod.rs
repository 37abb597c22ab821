//! Algebra on a graph of primitives, by equality saturation. docs/rewrites.md is the guide.

mod class;
mod cost;
mod egraph;
mod expr;
mod extract;
mod provenance;
mod region;
mod rules;
mod saturate;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use gradfuse_ir::{Builder, Graph, Requirement, Result, SizeHints};
use itertools::Itertools;

use crate::graph::exact::Exact;
pub(crate) use egraph::Provenance;
pub(crate) use provenance::provenances;
use region::Region;
use rules::Rule;

/// Nodes that are saturated together. The bound keeps the whole pass linear in the graph's size.
const REGION_NODES: usize = 384;

/// A cheaper graph with the same inputs, outputs, checks and requirements.
///
/// `graph` must be widened, and the result must not be differentiated: `scale_gradient` and
/// `cotangent` are gone.
pub fn rewrite(graph: &Graph) -> Result<Graph> {
    rewrite_with(graph, &rules::all().collect_vec())
}

fn rewrite_with(graph: &Graph, rules: &[&Rule]) -> Result<Graph> {
    rewrite_keeping(graph, &Exact::of(graph), &SizeHints::of(graph), rules)
}

fn rewrite_keeping(
    graph: &Graph,
    exact: &Exact,
    hints: &SizeHints,
    rules: &[&Rule],
) -> Result<Graph> {
    let builder = Builder::new();
    require(&builder, graph.requirements())?;
    let inputs = graph.inputs().map(|(_, value)| value);
    let mut copies: HashMap<_, _> = inputs.zip(builder.inputs_of(graph)).collect();

    let live = graph.live_nodes();
    let mut last_use = vec![None; graph.node_count()];
    let nodes = graph.node_ids().filter(|id| live[id.index()]).collect_vec();
    for &id in &nodes {
        graph.operands(id).iter().for_each(|operand| last_use[operand.node.index()] = Some(id));
    }
    let outputs: HashSet<_> = graph.outputs().map(|(_, value)| value).collect();
    let provenances = provenances(graph);
    let rewrite_body =
        |scan, body: &Graph| rewrite_keeping(body, exact.in_body(scan), hints, rules);
    for nodes in nodes.chunks(REGION_NODES) {
        let mut region = Region::import(graph, nodes, &copies, rewrite_body)?;
        region.learn(&provenances, exact);
        saturate::saturate(&mut region.egraph, rules);
        let escapes = |value| {
            outputs.contains(&value) || last_use[value.node.index()] > nodes.last().copied()
        };
        region.export(escapes, hints, &builder, &mut copies)?;
    }
    for (name, value) in graph.outputs() {
        builder.output(name, copies[&value]);
    }
    with_requirements_of(graph, builder.finish()?.without_dead_nodes()?)
}

/// States the requirements that only removed nodes implied, so that the same inputs are refused.
fn with_requirements_of(original: &Graph, rewritten: Graph) -> Result<Graph> {
    let sides = |each: &Requirement| (each.left.clone(), each.right.clone());
    let kept: HashSet<_> = rewritten.all_requirements()?.iter().map(sides).collect();
    let mut lost = original.all_requirements()?;
    lost.retain(|each| !kept.contains(&sides(each)));
    if lost.is_empty() {
        return Ok(rewritten);
    }
    let builder = Builder::new();
    let outputs = builder.inline(&rewritten, &builder.inputs_of(&rewritten))?;
    for ((name, _), output) in rewritten.outputs().zip(outputs) {
        builder.output(name, output);
    }
    require(&builder, &lost)?;
    builder.finish()
}

fn require(builder: &Builder, requirements: &[Requirement]) -> Result<()> {
    requirements.iter().try_for_each(|each| builder.require(&each.left, &each.right, &each.reason))
}
