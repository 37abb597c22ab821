//! The order in which diverged threads run, which decides where they meet again.
//!
//! It is a weak topological order: a join comes after both its arms, and a loop's exits come after
//! its whole body, wherever the text puts them. So threads that run ahead wait for the others.

use std::collections::HashMap;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::code::{Instruction, Op};

pub fn ranks(instructions: &[Instruction]) -> Vec<u32> {
    let mut ranks = vec![0; instructions.len()];
    let mut next_rank = 0;
    // Strongly connected parts, the earliest on top, each with its entry first.
    let mut pending = components(instructions, &(0..instructions.len()).collect::<Vec<_>>(), 0);
    while let Some(part) = pending.pop() {
        ranks[part[0]] = next_rank;
        next_rank += 1;
        if part.len() > 1 {
            pending.extend(components(instructions, &part[1..], part[0]));
        }
    }
    ranks
}

/// The strongly connected parts of `nodes`, the latest first. Control comes in from `entry`.
fn components(instructions: &[Instruction], nodes: &[usize], entry: usize) -> Vec<Vec<usize>> {
    let mut graph = DiGraph::<usize, ()>::new();
    let indices: HashMap<_, _> = nodes.iter().map(|&node| (node, graph.add_node(node))).collect();
    for node in nodes {
        for next in successors(instructions, *node).filter_map(|next| indices.get(&next)) {
            graph.add_edge(indices[node], *next, ());
        }
    }
    let parts = kosaraju_scc(&graph);
    let mut part_of = vec![0; nodes.len()];
    for (number, part) in parts.iter().enumerate() {
        part.iter().for_each(|index| part_of[index.index()] = number);
    }
    let is_entered = |index: NodeIndex| {
        let mut sources = graph.neighbors_directed(index, petgraph::Incoming);
        sources.any(|source| part_of[source.index()] != part_of[index.index()])
            || successors(instructions, entry).any(|next| next == graph[index])
    };
    let with_entry_first = |mut part: Vec<NodeIndex>| {
        part.sort_by_key(|&index| (graph[index] != entry, !is_entered(index), graph[index]));
        part.into_iter().map(|index| graph[index]).collect()
    };
    parts.into_iter().map(with_entry_first).collect()
}

fn successors(instructions: &[Instruction], position: usize) -> impl Iterator<Item = usize> {
    let Instruction { guard, op, .. } = &instructions[position];
    let (jump, continues) = match op {
        Op::Branch { target, .. } => (Some(*target), guard.is_some()),
        Op::Exit | Op::Trap => (None, guard.is_some()),
        Op::Compute(_)
        | Op::Access(_)
        | Op::Shuffle(_)
        | Op::Matrix(_)
        | Op::Barrier
        | Op::AsyncCopy(_)
        | Op::CommitCopies
        | Op::AwaitCopies(_) => (None, true),
    };
    jump.into_iter().chain(continues.then_some(position + 1))
}
