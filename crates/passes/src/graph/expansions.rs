//! Finds the values around a product that are better computed again than kept: those far larger than
//! what they are made from, such as attention's weights, a last layer's logits or a joiner's sums.
//!
//! Each takes at most one product to make again. Sizes are compared where the open dims are long, so
//! memory that would grow faster than the inputs is found whatever the hints are.

use std::collections::{BTreeMap, BTreeSet};

use gradfuse_ir::{Graph, NodeId, Op, OpKind, SizeHints, Value};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;

use crate::target::costs::{self, EXPANSION};

/// An operand with more than this share of a value's elements is of the same order.
const SAME_ORDER: f64 = 0.4;

/// Values that are made from one another, and are made again together.
pub(crate) struct Expansion {
    pub nodes: BTreeSet<NodeId>,
    /// Those of them that are small, and are made again only to be compared with the others.
    bounds: BTreeSet<NodeId>,
}

impl Expansion {
    /// Whether `user`, if it comes late, must take a new copy of its `operand`.
    pub fn is_renewed_for(&self, user: NodeId, operand: NodeId) -> bool {
        self.nodes.contains(&operand)
            && (!self.bounds.contains(&operand) || self.nodes.contains(&user))
    }

    /// Its costly functions that have several users. A tile of one is cheap to store and load.
    pub fn shared_functions(&self, graph: &Graph) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().copied().filter(|&id| {
            let is_function =
                matches!(graph.op(id), Op::Unary(op) if costs::unary(*op) > costs::PASS);
            is_function && graph.users(Value { node: id, result: 0 }).count() > 1
        })
    }

    /// The gathers and slices that take a small part of it. Inlined into whatever moves their
    /// elements further, they would read it across its tiles.
    pub fn excerpts(&self, graph: &Graph) -> impl Iterator<Item = NodeId> {
        let users = self.nodes.iter().flat_map(|&id| graph.users(Value { node: id, result: 0 }));
        let takes_part = |id: &NodeId| matches!(graph.op(*id), Op::Gather { .. } | Op::Slice(_));
        users.filter(takes_part).filter(|id| !self.nodes.contains(id))
    }

    /// A product may differ in its last bit when it is made again. So no comparison may mix the new
    /// values with any that were kept from the old, as a mask `x == max(x)` would.
    fn compares_alike(&self, graph: &Graph) -> bool {
        // Whether each node would have something from the new product, and from the old.
        let mut origins: Vec<[bool; 2]> = Vec::new();
        graph.node_ids().all(|id| {
            let (mut new, mut old) = (false, false);
            for operand in graph.operands(id) {
                let [has_new, has_old] = origins[operand.node.index()];
                let is_renewed = self.is_renewed_for(id, operand.node);
                new |= has_new && is_renewed;
                old |= has_old || has_new && !is_renewed;
            }
            origins.push(match self.nodes.contains(&id) {
                true => [new || matches!(graph.op(id), Op::Contract(_)), old],
                false => [false, new || old],
            });
            !(matches!(graph.op(id), Op::Compare(_)) && new && old)
        })
    }
}

/// None has fewer than `least_elements`.
pub(crate) fn expansions(graph: &Graph, least_elements: f64) -> Vec<Expansion> {
    let sizes = sizes(graph);
    let groups = groups(graph, &sizes, least_elements).into_iter();
    let is_product = |id: NodeId| matches!(graph.op(id), Op::Contract(_));
    let meets_product = |&id: &NodeId| {
        is_product(id) || graph.results(id).flat_map(|it| graph.users(it)).any(is_product)
    };
    let groups = groups.filter(|nodes| nodes.iter().any(meets_product));
    let repeatable = groups.filter_map(|nodes| {
        let plain = Expansion { nodes, bounds: BTreeSet::new() };
        if plain.compares_alike(graph) {
            return Some(plain);
        }
        Some(with_statistics(graph, plain.nodes, &sizes)).filter(|it| it.compares_alike(graph))
    });
    repeatable.collect()
}

/// The elements of each node that are worth counting: a view repeats them for free, and what a
/// scatter or a pad fills in is no data.
fn sizes(graph: &Graph) -> Vec<f64> {
    let (hints, mut sizes) = (SizeHints::of(graph), Vec::<f64>::new());
    for id in graph.node_ids() {
        let own = graph.node(id).types.iter().map(|ty| hints.elements_when_long(&ty.shape));
        let own = own.fold(0.0, f64::max);
        sizes.push(match graph.op(id) {
            Op::Scatter { .. } => 0.0,
            op if only_moves(op) => own.min(sizes[graph.operands(id)[0].node.index()]),
            _ => own,
        });
    }
    sizes
}

fn only_moves(op: &Op) -> bool {
    op.is_view() || matches!(op, Op::Pad(_)) || op.kind() == OpKind::Marker
}

fn groups(graph: &Graph, sizes: &[f64], least_elements: f64) -> Vec<BTreeSet<NodeId>> {
    // For each node of a group, whether a product lies on the way to it.
    let mut members: BTreeMap<NodeId, bool> = BTreeMap::new();
    let mut groups = UnionFind::new(graph.node_count());
    for id in graph.node_ids() {
        let (op, size) = (graph.op(id), sizes[id.index()]);
        let is_product = matches!(op, Op::Contract(_));
        let operands = graph.operands(id).into_iter().map(|operand| operand.node).collect_vec();
        let (inside, outside): (Vec<_>, Vec<_>) =
            operands.iter().partition(|&it| members.contains_key(it));
        let size_of = |node: &&NodeId| sizes[node.index()];
        let follows_product = inside.iter().any(|&it| members[it]);
        let is_member = match inside.iter().map(size_of).reduce(f64::max) {
            Some(largest) if size < EXPANSION * largest => {
                size > SAME_ORDER * largest
                    && outside.iter().all(|it| size_of(it) <= SAME_ORDER * size)
                    && !(is_product && follows_product)
            }
            _ => {
                size >= least_elements
                    .max(EXPANSION * operands.iter().map(|it| size_of(&it)).sum::<f64>())
            }
        };
        if is_member && (is_product || op.is_elementwise() || only_moves(op)) {
            // A mask that all layers share must not make one group of them.
            let is_kin = |it: &&&NodeId| {
                members[**it] == follows_product && !(is_product && follows_product)
            };
            inside.iter().filter(is_kin).for_each(|it| _ = groups.union(id.index(), it.index()));
            members.insert(id, is_product || follows_product);
        }
    }
    let groups = members.into_keys().into_group_map_by(|id| groups.find(id.index()));
    groups.into_values().map(BTreeSet::from_iter).sorted().collect()
}

/// Adds the small values by which comparisons depend on the `large` ones, such as a maximum, and
/// those that count what the comparisons find.
fn with_statistics(graph: &Graph, large: BTreeSet<NodeId>, sizes: &[f64]) -> Expansion {
    let largest = large.iter().map(|it| sizes[it.index()]).fold(0.0, f64::max);
    let is_comparison = |id: &NodeId| matches!(graph.op(*id), Op::Compare(_));
    let mut counts: BTreeSet<_> = large.iter().copied().filter(is_comparison).collect();
    let (mut compared, mut all) = (counts.clone(), large.clone());
    for id in graph.node_ids() {
        let (op, operands) = (graph.op(id), graph.operands(id));
        let reads = |nodes: &BTreeSet<NodeId>| operands.iter().any(|it| nodes.contains(&it.node));
        let is_statistic = match op {
            Op::Reduce { .. } => reads(&large),
            _ => (op.is_elementwise() || only_moves(op)) && reads(&all),
        };
        all.extend((is_statistic && sizes[id.index()] <= SAME_ORDER * largest).then_some(id));
        counts.extend((all.contains(&id) && reads(&counts)).then_some(id));
    }
    for id in all.iter().rev() {
        if compared.contains(id) {
            compared
                .extend(graph.operands(*id).iter().map(|it| it.node).filter(|it| all.contains(it)));
        }
    }
    let bounds = &(&compared - &counts) - &large;
    Expansion { nodes: &(&large | &counts) | &bounds, bounds }
}
