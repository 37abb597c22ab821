//! Materialization: chooses the values that are stored. All others are recomputed wherever they are used.

use std::collections::BTreeSet;

use gradfuse_ir::{DType, Dim, Graph, NodeId, Op, OpKind, strides};
use itertools::Itertools;

use crate::graph::axes::sides_of;
use crate::target::costs::{self, arithmetic as cost};

/// The most nodes inlined into one stored value. This bounds the size of kernels.
const MAX_INLINED: usize = 96;

/// Past this many sites, more make no difference.
const MAX_SITES: usize = 8;

/// A loop in which a value is evaluated. Statements at one site will share their loop and their work.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    /// How many reductions must end first.
    phase: usize,
    points: Dim,
    /// The views on the way that move elements to other points of the loop.
    moves: Vec<NodeId>,
}

/// For each node, whether its results are stored. Those that are `required` are, and so are
/// those whose repeated work would pass `store_cost`.
pub(super) fn stored_nodes(
    graph: &Graph,
    store_cost: u32,
    required: &BTreeSet<NodeId>,
) -> Vec<bool> {
    let mut choice = Choice {
        graph,
        stored: Vec::new(),
        cones: Vec::new(),
        phases: Vec::new(),
        indexing: Vec::new(),
    };
    for id in graph.node_ids() {
        choice.visit_forward(id, required.contains(&id));
    }
    // What would be evaluated more than once if nothing else were stored.
    let repeated = choice.propagate_sites(|_, _, _| false);
    choice.propagate_sites(|choice, id, sites| {
        let is_moved = choice.users(id).any(|user| moves_elements(graph.op(user)));
        let repeats = (sites.len().saturating_sub(1)).max(is_moved.into()) as u32;
        let shared = choice.cones[id.index()].iter().filter(|node| repeated[node.index()] > 1);
        let wasted: u32 = shared.map(|&node| cost(graph.op(node))).sum();
        cost(graph.op(id)) > 0 && repeats * wasted >= store_cost
    });
    choice.stored
}

struct Choice<'g> {
    graph: &'g Graph,
    stored: Vec<bool>,
    /// The nodes evaluated where this one is used: none if it is stored.
    cones: Vec<Vec<NodeId>>,
    phases: Vec<usize>,
    indexing: Vec<Indexing>,
}

/// The worst that lies on a path through inlined views. A reshape that joins axes divides the
/// index, and divisions that nest with moves between them do not cancel but grow exponentially.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Indexing {
    #[default]
    Linear,
    Divided,
    DividedAndMoved,
    DividedAgain,
}

impl Choice<'_> {
    fn visit_forward(&mut self, id: NodeId, is_required: bool) {
        let graph = self.graph;
        let producers = graph.operands(id).iter().map(|operand| operand.node).collect_vec();
        let phase_after = |node: &NodeId| {
            self.phases[node.index()] + usize::from(needs_own_nest(graph.op(*node)))
        };
        self.phases.push(producers.iter().map(phase_after).max().unwrap_or(0));

        let inlined = producers.iter().flat_map(|node| &self.cones[node.index()]).copied();
        let cone =
            inlined.chain((!producers.is_empty()).then_some(id)).sorted().dedup().collect_vec();
        let before = producers.iter().map(|node| self.indexing[node.index()]).max();
        let indexing = match before.unwrap_or_default() {
            Indexing::Linear if self.joins_axes(id) => Indexing::Divided,
            Indexing::Divided if moves_elements(graph.op(id)) => Indexing::DividedAndMoved,
            Indexing::DividedAndMoved if self.joins_axes(id) => Indexing::DividedAgain,
            same => same,
        };
        let costs = cone.iter().map(|&node| cost(graph.op(node)));
        // Work in f64 for a narrower result, as a resize does for its positions, is slow in vectors.
        let narrows = |&node: &NodeId| {
            matches!(graph.op(node), Op::Cast(_))
                && graph.ty(graph.operands(node)[0]).dtype == DType::F64
        };
        let is_costly =
            costs.clone().any(|cost| cost >= costs::DIVISION) || cone.iter().any(narrows);
        let stored = is_required
            || needs_own_nest(graph.op(id))
            || cone.len() > MAX_INLINED
            || indexing == Indexing::DividedAgain
            || (is_costly && self.is_broadcast(id))
            || (costs.sum::<u32>() > 0
                && (self.is_read_in_time_loop(id) || self.is_repeated_index(id)));
        self.stored.push(stored);
        self.indexing.push(if stored { Indexing::Linear } else { indexing });
        self.cones.push(if stored { Vec::new() } else { cone });
    }

    /// Finds each node's sites from the outputs up, storing the nodes that `store` picks. Gives
    /// the number of sites of each.
    fn propagate_sites(
        &mut self,
        store: impl Fn(&Self, NodeId, &BTreeSet<Site>) -> bool,
    ) -> Vec<usize> {
        let graph = self.graph;
        let mut sites = vec![BTreeSet::new(); graph.node_count()];
        for (_, output) in graph.outputs() {
            sites[output.node.index()].insert(self.own_site(output.node));
        }
        for id in graph.node_ids().rev() {
            self.stored[id.index()] |= store(self, id, &sites[id.index()]);
            let mut passed = if self.stored[id.index()] {
                vec![self.own_site(id)]
            } else {
                sites[id.index()].iter().cloned().collect()
            };
            if moves_elements(graph.op(id)) {
                passed.iter_mut().for_each(|site| site.moves.push(id));
            }
            for operand in graph.operands(id) {
                let known = &mut sites[operand.node.index()];
                known.extend(passed.iter().take(MAX_SITES.saturating_sub(known.len())).cloned());
            }
        }
        sites.iter().map(BTreeSet::len).collect()
    }

    fn own_site(&self, id: NodeId) -> Site {
        let graph = self.graph;
        let domain = match (graph.op(id), graph.op(id).kind()) {
            (Op::Contract(_) | Op::OverlapAdd(_), _) => graph.results(id).next(),
            (_, OpKind::Reduction) => graph.operands(id).first().copied(),
            (
                _,
                OpKind::Source
                | OpKind::Elementwise
                | OpKind::Marker
                | OpKind::Permutation
                | OpKind::Resampling
                | OpKind::Selection
                | OpKind::Nested,
            ) => graph.results(id).next(),
        };
        let points = domain.map_or(1.into(), |value| graph.ty(value).elements());
        Site { phase: self.phases[id.index()], points, moves: Vec::new() }
    }

    fn users(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.graph.results(id).flat_map(|value| self.graph.users(value))
    }

    fn joins_axes(&self, id: NodeId) -> bool {
        let Op::Reshape(shape) = self.graph.op(id) else { return false };
        let (source, ends) = (&self.graph.ty(self.graph.operands(id)[0]).shape, strides(shape));
        let elements: Dim = shape.iter().product();
        strides(source).iter().any(|end| !end.is(1) && *end != elements && !ends.contains(end))
    }

    /// Whether a user repeats the node's elements. A lone element is hoisted out of every loop.
    fn is_broadcast(&self, id: NodeId) -> bool {
        let elements = |node: NodeId| self.graph.node(node).types[0].elements();
        self.users(id).any(|user| {
            let op = self.graph.op(user);
            let may_repeat = op.is_elementwise() || matches!(op, Op::Broadcast(_) | Op::Unfold(_));
            let repeats = may_repeat && elements(user) != elements(id);
            (repeats || self.is_repeated_factor(id, user)) && !elements(id).is(1)
        })
    }

    /// Whether `user` is a contraction whose other operand has an axis of its own.
    fn is_repeated_factor(&self, id: NodeId, user: NodeId) -> bool {
        let Op::Contract(_) = self.graph.op(user) else { return false };
        let (operands, sides) = (self.graph.operands(user), sides_of(self.graph, user));
        (0..2).any(|side| operands[side].node == id && !sides[1 - side].is(1))
    }

    /// A scatter is scalar code, in which indices that change along the innermost loop cannot be
    /// hoisted out of the loops that repeat it.
    fn is_repeated_index(&self, id: NodeId) -> bool {
        let graph = self.graph;
        let is_index = |lane_values: NodeId| {
            self.users(lane_values).any(|user| {
                matches!(graph.op(user), Op::Scatter { .. })
                    && graph.operands(user)[1].node == lane_values
            })
        };
        self.users(id).any(|user| matches!(graph.op(user), Op::Broadcast(_)) && is_index(user))
            && graph.node(id).types[0].shape.last().is_some_and(|length| !length.is(1))
    }

    /// A scan is serial, so work on its sequences and captured values is better done before it.
    fn is_read_in_time_loop(&self, id: NodeId) -> bool {
        self.users(id).any(|user| match self.graph.op(user) {
            Op::Scan(scan) => self.graph.operands(user)[1 + scan.carries..]
                .iter()
                .any(|operand| operand.node == id),
            _ => false,
        })
    }
}

/// Whether an op's result cannot be computed one element at a time, wherever it is wanted.
pub(super) fn needs_own_nest(op: &Op) -> bool {
    match op.kind() {
        OpKind::Reduction | OpKind::Nested => true,
        OpKind::Selection => matches!(op, Op::Concat { .. }),
        OpKind::Source
        | OpKind::Elementwise
        | OpKind::Marker
        | OpKind::Permutation
        | OpKind::Resampling => false,
    }
}

/// Whether a loop over the result meets an operand's elements at other points than its own loop.
fn moves_elements(op: &Op) -> bool {
    match op.kind() {
        OpKind::Permutation | OpKind::Resampling => {
            !matches!(op, Op::Reshape(_) | Op::Broadcast(_))
        }
        OpKind::Selection | OpKind::Nested => true,
        OpKind::Reduction => matches!(op, Op::OverlapAdd(_)),
        OpKind::Source | OpKind::Elementwise | OpKind::Marker => false,
    }
}
