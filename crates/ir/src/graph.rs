//! The graph of ops. Only a [`crate::Builder`] makes one, so every graph is well typed.

use std::collections::{BTreeSet, HashSet};
use std::hash::{Hash, Hasher};

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;

use crate::{Location, Op, Requirement, Tensor, Tensors, Type, has_checks};

/// Nodes are numbered in an order in which they can run.
pub type NodeId = NodeIndex;

/// One result of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    pub node: NodeId,
    pub result: usize,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub types: Vec<Type>,
    /// What the user called each result. These are for messages; they need not be unique.
    pub labels: Vec<Option<String>>,
    pub location: Location,
}

/// Two graphs are equal if they have the same nodes in the same order, whatever their labels and
/// locations.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// An edge runs from a producer to a user, and holds the number of the producer's result.
    dag: DiGraph<Node, usize>,
    pub(crate) inputs: Vec<Value>,
    pub(crate) outputs: Vec<(String, Value)>,
    pub(crate) requirements: Vec<Requirement>,
    pub(crate) aliases: Vec<(usize, usize)>,
    /// What the typing of each node needs of the open dims.
    pub(crate) implied: Vec<(NodeId, Requirement)>,
    /// Former inputs, with the values that the graph was made for. They pass only between the text
    /// format and a model: no pass keeps them.
    #[doc(hidden)]
    pub fixed_inputs: Tensors,
}

impl Graph {
    #[doc(hidden)]
    pub fn node_count(&self) -> usize {
        self.dag.node_count()
    }

    /// Every node after those that it uses.
    #[doc(hidden)]
    pub fn node_ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        self.dag.node_indices()
    }

    #[doc(hidden)]
    pub fn node(&self, id: NodeId) -> &Node {
        &self.dag[id]
    }

    #[doc(hidden)]
    pub fn op(&self, id: NodeId) -> &Op {
        &self.dag[id].op
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.dag[value.node].types[value.result]
    }

    #[doc(hidden)]
    pub fn label(&self, value: Value) -> Option<&str> {
        self.dag[value.node].labels[value.result].as_deref()
    }

    /// The location for the ops that a pass makes of a node. Data has none, and takes its first user's.
    #[doc(hidden)]
    pub fn location(&self, id: NodeId) -> &Location {
        let first_user = self.op(id).is_data().then(|| self.dag.neighbors(id).min());
        &self.dag[first_user.flatten().unwrap_or(id)].location
    }

    #[doc(hidden)]
    pub fn operands(&self, id: NodeId) -> Vec<Value> {
        // petgraph lists the newest edge first.
        let edges = self.dag.edges_directed(id, Direction::Incoming);
        let mut operands: Vec<_> =
            edges.map(|edge| Value { node: edge.source(), result: *edge.weight() }).collect();
        operands.reverse();
        operands
    }

    #[doc(hidden)]
    pub fn results(&self, node: NodeId) -> impl Iterator<Item = Value> + use<> {
        (0..self.dag[node].types.len()).map(move |result| Value { node, result })
    }

    /// The nodes that have `value` as an operand, once for each use.
    #[doc(hidden)]
    pub fn users(&self, value: Value) -> impl Iterator<Item = NodeId> + '_ {
        let edges = self.dag.edges(value.node);
        edges.filter(move |edge| *edge.weight() == value.result).map(|edge| edge.target())
    }

    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, Value)> {
        self.inputs.iter().enumerate().map(|(position, &value)| (self.input_name(position), value))
    }

    pub(crate) fn input_name(&self, position: usize) -> &str {
        let Op::Input { name, .. } = self.op(self.inputs[position].node) else {
            unreachable!("the builder lists only input nodes")
        };
        name
    }

    pub fn weights(&self) -> impl Iterator<Item = (&str, &Tensor, Value)> {
        self.node_ids().filter_map(|node| match self.op(node) {
            Op::Constant { name: Some(name), tensor } => {
                Some((name.as_str(), tensor, Value { node, result: 0 }))
            }
            _ => None,
        })
    }

    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, Value)> {
        self.outputs.iter().map(|(name, value)| (name.as_str(), *value))
    }

    /// The requirements that were stated. [`crate::Signature`] adds those that the ops imply.
    #[doc(hidden)]
    pub fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }

    /// For each node, whether it is an input, or an output, a check or a requirement depends on it.
    #[doc(hidden)]
    pub fn live_nodes(&self) -> Vec<bool> {
        let is_root = |id| match self.op(id) {
            Op::Control(it) => it.bodies().iter().any(|body| has_checks(body) != Ok(false)),
            op => matches!(op, Op::Input { .. } | Op::Check(_)),
        };
        let mut live: Vec<bool> = self.node_ids().map(is_root).collect();
        for (_, value) in self.outputs() {
            live[value.node.index()] = true;
        }
        let mut read_dims: Option<BTreeSet<_>> = self
            .has_control_flow()
            .then(|| self.requirements.iter().flat_map(Requirement::symbols).collect());
        for id in self.node_ids().rev() {
            if let Some(read) = &mut read_dims {
                live[id.index()] |= self.op(id).binds().iter().any(|name| read.contains(name));
                if live[id.index()] {
                    read.extend(self.dims_read_by(id));
                }
            }
            if live[id.index()] {
                for producer in self.dag.neighbors_directed(id, Direction::Incoming) {
                    live[producer.index()] = true;
                }
            }
        }
        live
    }

    /// Names a node in a message.
    #[doc(hidden)]
    pub fn describe(&self, id: NodeId) -> String {
        let node = self.node(id);
        match node.labels.iter().flatten().next() {
            Some(label) => format!("{} `{label}`", node.op.name()),
            None => node.op.name(),
        }
    }

    pub(crate) fn push(
        &mut self,
        op: Op,
        operands: &[Value],
        types: Vec<Type>,
        location: &Location,
    ) -> NodeId {
        let location = if op.is_data() { Location::default() } else { location.clone() };
        let id = self.dag.add_node(Node { op, labels: vec![None; types.len()], types, location });
        for operand in operands {
            self.dag.add_edge(operand.node, id, operand.result);
        }
        id
    }

    /// No other node may use those that go.
    pub(crate) fn without(mut self, gone: &HashSet<NodeId>) -> Self {
        let kept = self.node_ids().filter(|id| !gone.contains(id)).collect::<Vec<_>>();
        let renumber = |id: &mut NodeId| {
            *id = NodeId::new(kept.binary_search(id).expect("the node is kept"));
        };
        self.implied.retain(|(id, _)| !gone.contains(id));
        self.implied.iter_mut().for_each(|(id, _)| renumber(id));
        self.inputs.iter_mut().for_each(|input| renumber(&mut input.node));
        self.outputs.iter_mut().for_each(|(_, output)| renumber(&mut output.node));
        let node = |id, node| (!gone.contains(&id)).then_some(node);
        Self { dag: self.dag.filter_map_owned(node, |_, result| Some(result)), ..self }
    }

    pub(crate) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.dag[id]
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        let same_node = |id| self.op(id) == other.op(id) && self.operands(id) == other.operands(id);
        self.node_count() == other.node_count()
            && self.outputs == other.outputs
            && self.aliases == other.aliases
            && self.requirements == other.requirements
            && self.node_ids().all(same_node)
    }
}

impl Eq for Graph {}

impl Hash for Graph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.node_count(), &self.outputs).hash(state);
    }
}
