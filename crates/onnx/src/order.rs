//! Sorts nodes topologically. The standard asks that of a file, but not every converter does it.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::{Result, ensure};
use itertools::chain;

use crate::proto::{GraphProto, NodeProto};

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unseen,
    Waiting,
    Placed,
}

/// Each node after those that it reads from. Nodes that are in such an order keep it.
pub(crate) fn sorted(nodes: &[NodeProto]) -> Result<Vec<&NodeProto>> {
    let mut producers = HashMap::new();
    for (position, node) in nodes.iter().enumerate().rev() {
        producers.extend(node.output.iter().filter(|it| !it.is_empty()).map(|it| (it, position)));
    }
    let (mut marks, mut order) = (vec![Mark::Unseen; nodes.len()], Vec::new());
    // A depth-first search, in which a node comes up again once its producers are placed.
    let mut stack: Vec<_> = (0..nodes.len()).rev().map(|position| (position, false)).collect();
    while let Some((position, is_ready)) = stack.pop() {
        let node = &nodes[position];
        if is_ready {
            marks[position] = Mark::Placed;
            order.push(node);
        } else if marks[position] != Mark::Placed {
            ensure!(marks[position] == Mark::Unseen, "{} depends on itself", node.describe());
            marks[position] = Mark::Waiting;
            stack.push((position, true));
            let captured = captured_by(node)?;
            let read = chain(&node.input, &captured).filter_map(|name| producers.get(name));
            stack.extend(read.map(|&producer| (producer, false)));
        }
    }
    Ok(order)
}

/// The outer names that the node's subgraphs read.
pub(crate) fn captured_by(node: &NodeProto) -> Result<Vec<String>> {
    let mut captured = Vec::new();
    for attribute in node.attribute.iter().filter(|attribute| !attribute.g.is_empty()) {
        let GraphProto { node, initializer, input, output, .. } = attribute.graph()?;
        let mut read: Vec<_> = output.into_iter().map(|it| it.name).collect();
        for inner in &node {
            read.extend(chain(inner.input.clone(), captured_by(inner)?));
        }
        let given = chain(initializer.iter().map(|it| &it.name), input.iter().map(|it| &it.name));
        let own: HashSet<_> = chain(given, node.iter().flat_map(|it| &it.output)).collect();
        captured.extend(read.into_iter().filter(|name| !own.contains(name)));
    }
    Ok(captured)
}
