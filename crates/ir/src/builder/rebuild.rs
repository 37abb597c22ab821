//! Copies a graph into a builder, node by node: the frame of every pass.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Builder, Tracer};
use crate::graph::NodeId;
use crate::{Graph, Op, Result, Value, ensure};

impl Builder {
    /// Copies the live nodes of `graph` through `copy`, with `arguments` for its inputs, and gives
    /// the copy of each value. What `copy` adds for a node has that node's location.
    #[doc(hidden)]
    pub fn replay<'b>(
        &'b self,
        graph: &Graph,
        arguments: &[Tracer<'b>],
        mut copy: impl FnMut(NodeId, &[Tracer<'b>]) -> Result<Vec<Tracer<'b>>>,
    ) -> Result<HashMap<Value, Tracer<'b>>> {
        self.reserve_dims(graph);
        for requirement in graph.requirements() {
            self.require(&requirement.left, &requirement.right, &requirement.reason)?;
        }
        let mut copies: HashMap<_, _> =
            graph.inputs.iter().copied().zip_eq(arguments.iter().copied()).collect();
        let live = graph.live_nodes();
        for id in graph.node_ids() {
            if !live[id.index()] || matches!(graph.op(id), Op::Input { .. }) {
                continue;
            }
            let operands = graph.operands(id).iter().map(|operand| copies[operand]).collect_vec();
            let _at = self.at(graph.node(id).location.clone());
            let results = copy(id, &operands).and_then(|results| self.status().map(|()| results));
            let results = results.map_err(|error| error.context(graph.describe(id)))?;
            for (value, result) in graph.results(id).zip_eq(results) {
                copies.insert(value, graph.label(value).map_or(result, |l| result.labelled(l)));
            }
        }
        Ok(copies)
    }

    /// Keeps what `copy` binds apart from what later nodes will.
    fn reserve_dims(&self, graph: &Graph) {
        for op in graph.node_ids().map(|id| graph.op(id)).filter(|op| matches!(op, Op::Control(_)))
        {
            self.dims.borrow_mut().extend(op.binds().iter().cloned());
            op.bodies().iter().for_each(|body| self.reserve_dims(body));
        }
    }

    /// Declares the same inputs as `graph` has.
    pub fn inputs_of(&self, graph: &Graph) -> Vec<Tracer<'_>> {
        graph.inputs().map(|(name, value)| self.input(name, graph.ty(value).clone())).collect()
    }

    /// Copies `graph` with `arguments` for its inputs, and gives its outputs. Its aliases are
    /// left out, since the arguments need not be inputs.
    pub fn inline<'b>(
        &'b self,
        graph: &Graph,
        arguments: &[Tracer<'b>],
    ) -> Result<Vec<Tracer<'b>>> {
        let (wanted, given) = (graph.inputs.len(), arguments.len());
        ensure!(wanted == given, "expected {wanted} arguments, got {given}");
        let copies =
            self.replay(graph, arguments, |id, operands| self.add(graph.op(id).clone(), operands))?;
        Ok(graph.outputs().map(|(_, value)| copies[&value]).collect())
    }
}

impl Graph {
    /// A graph with the same inputs and output names, in which `copy` stands for each live node.
    #[doc(hidden)]
    pub fn rebuild(
        &self,
        mut copy: impl for<'b> FnMut(&'b Builder, NodeId, &[Tracer<'b>]) -> Result<Vec<Tracer<'b>>>,
    ) -> Result<Self> {
        let builder = Builder::new();
        let inputs = builder.inputs_of(self);
        let copies = builder.replay(self, &inputs, |id, operands| copy(&builder, id, operands))?;
        for (name, value) in self.outputs() {
            builder.output(name, copies[&value]);
        }
        builder.finish()
    }

    #[doc(hidden)]
    pub fn without_dead_nodes(&self) -> Result<Self> {
        self.rebuild(|builder, id, operands| builder.add(self.op(id).clone(), operands))
    }
}
