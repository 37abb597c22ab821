//! Moves a run of nodes into an e-graph, and their cheapest forms into the new graph.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use egg::Id;
use gradfuse_ir::{
    Builder, Graph, Nested, NodeId, Op, OpKind, Result, Scan, SizeHints, Tracer, Value,
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::egraph::{EGraph, Head, Provenance, Term, typed_term};
use super::extract::extract;
use crate::graph::exact::Exact;

/// How far rules see back into earlier regions, in ops and in nodes. The gradient of a norm is
/// far from its forward pass, but must know how the data was centred.
const CONTEXT_DEPTH: usize = 8;
const CONTEXT_NODES: usize = 512;

/// What stands for each value of the old graph in the new one.
pub type Copies<'b> = HashMap<Value, Tracer<'b>>;

pub struct Region<'g> {
    graph: &'g Graph,
    nodes: &'g [NodeId],
    pub egraph: EGraph,
    classes: IndexMap<Value, Id>,
    checks: Vec<Id>,
    /// The class of each op that was imported, in order.
    imported: Vec<(Id, NodeId)>,
    /// The e-graph keeps only one of equal bodies, which would give them all the same locations.
    scans: HashMap<NodeId, Op>,
    /// The region as it was given, operands first.
    written: Vec<(Id, Term)>,
}

impl<'g> Region<'g> {
    /// `nodes` are in order, and `copies` has every earlier value that they use.
    pub fn import(
        graph: &'g Graph,
        nodes: &'g [NodeId],
        copies: &Copies,
        rewrite_body: impl Fn(NodeId, &Graph) -> Result<Graph>,
    ) -> Result<Self> {
        let (egraph, classes, checks, imported, scans, written) = Default::default();
        let mut region = Self { graph, nodes, egraph, classes, checks, imported, scans, written };
        for node in context(graph, nodes) {
            let term = region.term(graph.op(node).clone(), node, copies)?;
            let (value, class) = (Value { node, result: 0 }, region.egraph.add(term));
            if copies.contains_key(&value) {
                let built = region.class(value, copies);
                region.egraph.union(built, class);
            }
            region.classes.insert(value, class);
            region.imported.push((class, node));
        }
        for &node in nodes {
            let op = graph.op(node);
            match op.nested() {
                Some(Nested::Scan(scan)) => {
                    let body = Arc::new(rewrite_body(node, &scan.body)?);
                    let op = Op::Scan(Scan { body, ..scan.clone() });
                    region.scans.insert(node, op.clone());
                    region.add(op, node, copies)?;
                }
                None if matches!(op, Op::Input { .. }) => {}
                None if op.kind() == OpKind::Marker => {
                    let class = region.class(graph.operands(node)[0], copies);
                    region.classes.insert(Value { node, result: 0 }, class);
                }
                Some(Nested::Composite(_) | Nested::Control(_)) | None => {
                    region.add(op.clone(), node, copies)?
                }
            }
        }
        Ok(region)
    }

    /// Tells each class what is known of its values in the whole graph.
    pub fn learn(&mut self, provenances: &[Provenance], exact: &Exact) {
        for (&value, &class) in &self.classes {
            self.egraph[class].data.learn(provenances[value.node.index()], exact.contains(value));
        }
    }

    /// Builds the checks and the values that escape, and adds all that is built to `copies`.
    pub fn export<'b>(
        &self,
        escapes: impl Fn(Value) -> bool,
        hints: &SizeHints,
        builder: &'b Builder,
        copies: &mut Copies<'b>,
    ) -> Result<()> {
        let values = self.nodes.iter().flat_map(|&node| self.graph.results(node));
        let values = values.filter_map(|value| Some((value, *self.classes.get(&value)?)));
        let values = values.collect_vec();
        let escaping = values.iter().copied().filter(|&(value, _)| escapes(value));
        let roots = self.checks.iter().copied().chain(escaping.map(|(_, class)| class));

        let terms = extract(&self.egraph, &self.written, roots, hints);
        let nodes = self.nodes_stood_for(&terms);
        let mut built: HashMap<Id, Vec<Tracer>> = HashMap::new();
        for (class, term) in terms {
            let node = nodes.get(&class);
            let _at = node.map(|&node| builder.at(self.graph.node(node).location.clone()));
            let operands = term.operands.iter().flat_map(|id| &built[id]).copied().collect_vec();
            let results = match term.head {
                Head::Op(op) => {
                    let op = self.egraph.analysis.op(op);
                    let own = node.and_then(|node| self.scans.get(node)).filter(|&own| own == op);
                    builder.add(own.unwrap_or(op).clone(), &operands)?
                }
                Head::Result(result) => vec![operands[result]],
                Head::Built(value, _) | Head::Missing(value, _) => vec![copies[&value]],
            };
            built.insert(class, results);
        }
        for (value, class) in values {
            if let Some(&[copy]) = built.get(&self.egraph.find(class)).map(Vec::as_slice) {
                let label = self.graph.label(value);
                copies.insert(value, label.map_or(copy, |label| copy.labelled(label)));
            }
        }
        Ok(())
    }

    /// The node whose location each class takes: the first that it holds. A class that only rules
    /// have made is a part of its first user. `terms` has operands first.
    fn nodes_stood_for(&self, terms: &[(Id, &Term)]) -> HashMap<Id, NodeId> {
        let working = self.imported.iter().filter(|(_, node)| !self.graph.op(*node).is_data());
        let own: HashMap<_, _> =
            working.rev().map(|&(class, node)| (self.egraph.find(class), node)).collect();
        let mut all = own.clone();
        for (class, term) in terms.iter().rev() {
            let Some(&user) = all.get(class) else { continue };
            for &part in term.operands.iter().filter(|operand| !own.contains_key(operand)) {
                all.entry(part).and_modify(|first| *first = user.min(*first)).or_insert(user);
            }
        }
        all
    }

    fn add(&mut self, op: Op, node: NodeId, copies: &Copies) -> Result<()> {
        let term = self.term(op, node, copies)?;
        let class = self.write(term);
        self.imported.push((class, node));
        match self.graph.results(node).collect_vec()[..] {
            [] => self.checks.push(class),
            [value] => drop(self.classes.insert(value, class)),
            ref values => {
                for &value in values {
                    let result = Term { head: Head::Result(value.result), operands: vec![class] };
                    let result = self.write(result);
                    self.classes.insert(value, result);
                }
            }
        }
        Ok(())
    }

    fn term(&mut self, op: Op, node: NodeId, copies: &Copies) -> Result<Term> {
        let operands = self.graph.operands(node);
        let operands = operands.into_iter().map(|value| self.class(value, copies)).collect();
        typed_term(&mut self.egraph, op, operands)
    }

    /// A value that has no class yet comes from outside the region.
    fn class(&mut self, value: Value, copies: &Copies) -> Id {
        if let Some(&class) = self.classes.get(&value) {
            return class;
        }
        let ty = self.egraph.analysis.intern(self.graph.ty(value));
        let leaf = |head| Term { head, operands: Vec::new() };
        let class = if copies.contains_key(&value) {
            self.write(leaf(Head::Built(value, ty)))
        } else {
            self.egraph.add(leaf(Head::Missing(value, ty)))
        };
        self.classes.insert(value, class);
        class
    }

    fn write(&mut self, term: Term) -> Id {
        let class = self.egraph.add(term.clone());
        self.written.push((class, term));
        class
    }
}

/// The nearest earlier arithmetic that `nodes` depend on, in order.
fn context(graph: &Graph, nodes: &[NodeId]) -> BTreeSet<NodeId> {
    let is_context = |id: &NodeId| {
        let op = graph.op(*id);
        let is_arithmetic = op.is_elementwise()
            || matches!(op, Op::Scalar(..) | Op::Dim(..) | Op::Broadcast(_) | Op::Reduce { .. });
        Some(id) < nodes.first() && is_arithmetic
    };
    let (mut found, mut frontier) = (BTreeSet::new(), nodes.to_vec());
    for _ in 0..CONTEXT_DEPTH {
        let producers = frontier.iter().flat_map(|&id| graph.operands(id)).map(|value| value.node);
        let room = CONTEXT_NODES - found.len();
        frontier = producers.filter(is_context).filter(|&id| found.insert(id)).take(room).collect();
    }
    found
}
