//! Turns weights into inputs, so that they can change between runs.

use std::collections::HashMap;

use gradfuse_ir::{Builder, Graph, Op, Result};
use itertools::Itertools;

/// Each of `weights`, which the graph has, becomes an input after the graph's own.
pub fn weights_as_inputs(graph: &Graph, weights: &[&str]) -> Result<Graph> {
    let types: HashMap<_, _> = graph.weights().map(|(name, _, it)| (name, graph.ty(it))).collect();
    let builder = Builder::new();
    let inputs = builder.inputs_of(graph);
    let declare = |&name| (name, builder.input(name, types[name].clone()));
    let parameters: HashMap<&str, _> = weights.iter().unique().map(declare).collect();
    for (name, tensor, _) in graph.weights().filter(|(name, ..)| !parameters.contains_key(name)) {
        builder.weight(name, tensor.clone());
    }
    let copies = builder.replay(graph, &inputs, |id, operands| match graph.op(id) {
        Op::Constant { name: Some(name), .. } if parameters.contains_key(name.as_str()) => {
            Ok(vec![parameters[name.as_str()]])
        }
        op => builder.add(op.clone(), operands),
    })?;
    graph.outputs().for_each(|(name, value)| builder.output(name, copies[&value]));
    builder.finish()
}
