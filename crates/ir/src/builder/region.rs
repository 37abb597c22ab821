//! Regions: runs of nodes that become the body of a branch or a loop.
//!
//! They are built in the graph's own builder, so they can use any earlier value. Closing a region
//! takes its nodes out of the graph, and the outer values that they use become operands.

use std::collections::HashMap;

use itertools::{Itertools, chain};

use super::{Builder, Tracer};
use crate::{Control, Graph, Location, NodeId, Op, Requirement, Result, Type, Value, ensure};

/// A region under construction. To drop it is to abandon its nodes, and any error among them.
pub struct OpenRegion<'b> {
    builder: &'b Builder,
    first_node: usize,
    first_requirement: usize,
    pub parameters: Vec<Tracer<'b>>,
}

pub struct Region<'b> {
    builder: &'b Builder,
    nodes: Vec<NodeId>,
    requirements: Vec<Requirement>,
    pub parameters: Vec<Tracer<'b>>,
    pub results: Vec<Tracer<'b>>,
}

impl Builder {
    #[doc(hidden)]
    pub fn open_region(&self, parameters: &[Type]) -> Result<OpenRegion<'_>> {
        self.status()?;
        let mut graph = self.graph.borrow_mut();
        let (first_node, first_requirement) = (graph.node_count(), graph.requirements.len());
        let parameters = parameters.iter().enumerate().map(|(position, ty)| {
            let op = Op::Input { name: format!("carry{position}"), ty: ty.clone() };
            let node = graph.push(op, &[], vec![ty.clone()], &Location::default());
            Tracer { builder: self, value: Value { node, result: 0 } }
        });
        let parameters = parameters.collect();
        Ok(OpenRegion { builder: self, first_node, first_requirement, parameters })
    }

    /// The region of what `body` builds.
    #[doc(hidden)]
    pub fn region<'b>(
        &'b self,
        parameters: &[Type],
        body: impl FnOnce(&[Tracer<'b>]) -> Result<Vec<Tracer<'b>>>,
    ) -> Result<Region<'b>> {
        let open = self.open_region(parameters)?;
        let results = body(&open.parameters);
        open.close(self.status().and(results)?)
    }

    pub(super) fn ensure_visible(&self, values: &[Tracer]) -> Result<()> {
        for value in values {
            ensure!(std::ptr::eq(value.builder, self), "a value belongs to another graph");
            let is_enclosed = self.enclosed.borrow().contains(&value.value.node);
            ensure!(!is_enclosed, "a value cannot be used outside its branch or loop");
        }
        Ok(())
    }
}

impl Tracer<'_> {
    /// Whether it is an input of the graph, and not a region's parameter.
    #[doc(hidden)]
    pub fn is_input(self) -> bool {
        self.builder.graph.borrow().inputs.contains(&self.value)
    }
}

impl<'b> OpenRegion<'b> {
    pub fn close(mut self, results: Vec<Tracer<'b>>) -> Result<Region<'b>> {
        let builder = self.builder;
        builder.status().and(builder.ensure_visible(&results))?;
        let (nodes, requirements) = self.enclose();
        let parameters = std::mem::take(&mut self.parameters);
        Ok(Region { builder, nodes, requirements, parameters, results })
    }

    /// Inputs, weights and the seed stay outside, where a gradient or another branch can find them.
    fn enclose(&mut self) -> (Vec<NodeId>, Vec<Requirement>) {
        let Builder { graph, known, enclosed, .. } = self.builder;
        let (mut graph, mut enclosed) = (graph.borrow_mut(), enclosed.borrow_mut());
        let mut nodes = Vec::new();
        for id in (self.first_node..graph.node_count()).map(NodeId::new) {
            let stays = match graph.op(id) {
                Op::Input { .. } => graph.inputs.iter().any(|input| input.node == id),
                op => matches!(op, Op::Constant { name: Some(_), .. } | Op::Control(Control::Seed)),
            };
            if !stays && enclosed.insert(id) {
                known.borrow_mut().remove(&(graph.op(id).clone(), graph.operands(id)));
                nodes.push(id);
            }
        }
        self.first_node = graph.node_count();
        (nodes, graph.requirements.split_off(self.first_requirement))
    }
}

impl Drop for OpenRegion<'_> {
    fn drop(&mut self) {
        self.enclose();
        self.builder.first_error.take();
    }
}

impl<'b> Region<'b> {
    /// The outer values that it uses, in order. Literals are copied, and so are not among them.
    pub(super) fn captured(&self) -> Vec<Tracer<'b>> {
        let (builder, graph) = (self.builder, self.builder.graph.borrow());
        let operands = self.nodes.iter().flat_map(|&id| graph.operands(id));
        let used = chain(operands, self.results.iter().map(|result| result.value));
        let is_outer = |value: &Value| self.nodes.binary_search(&value.node).is_err();
        let outer = used.filter(is_outer).filter(|value| !is_literal(graph.op(value.node)));
        outer.unique().map(|value| Tracer { builder, value }).collect()
    }

    /// The region as a graph, whose inputs are its parameters and then `captured`.
    pub(super) fn body(&self, captured: &[Tracer]) -> Result<Graph> {
        let (graph, body) = (self.builder.graph.borrow(), Builder::new());
        let roles = [("carry", &self.parameters[..]), ("captured", captured)];
        let mut copies = HashMap::new();
        for (role, values) in roles {
            for (position, &Tracer { value, .. }) in values.iter().enumerate() {
                let input = body.input(&format!("{role}{position}"), graph.ty(value).clone());
                copies.insert(value, input);
            }
        }
        for Requirement { left, right, reason } in &self.requirements {
            body.require(left, right, reason)?;
        }
        let copy_of = |copies: &HashMap<_, _>, value: Value| {
            copies
                .get(&value)
                .copied()
                .unwrap_or_else(|| body.apply(graph.op(value.node).clone(), &[]))
        };
        for &id in self.nodes.iter().filter(|&&id| !matches!(graph.op(id), Op::Input { .. })) {
            let _at = body.at(graph.node(id).location.clone());
            let operands = graph.operands(id).into_iter().map(|it| copy_of(&copies, it));
            let results = body.add(graph.op(id).clone(), &operands.collect_vec())?;
            for (value, copy) in graph.results(id).zip(results) {
                copies.insert(value, graph.label(value).map_or(copy, |label| copy.labelled(label)));
            }
        }
        for (position, result) in self.results.iter().enumerate() {
            body.output(&format!("out{position}"), copy_of(&copies, result.value));
        }
        body.finish()?.without_dead_nodes()
    }

    /// The dims that its own ops bind.
    pub(super) fn local_dims(&self) -> Vec<std::sync::Arc<str>> {
        let graph = self.builder.graph.borrow();
        self.nodes.iter().flat_map(|&id| graph.op(id).binds()).cloned().collect()
    }
}

fn is_literal(op: &Op) -> bool {
    matches!(op, Op::Scalar(..))
}
