//! The body of an If, a Loop or a Scan.

use gradfuse_ir::{Result, Tracer};

use crate::proto::{GraphProto, NodeProto};
use crate::scope::{Iteration, Output, Scope};

pub(crate) struct Subgraph<'a, 'b> {
    pub(super) scope: &'a Scope<'a, 'b>,
    pub(super) owner: &'a NodeProto,
    pub(super) name: &'static str,
    pub(super) graph: GraphProto,
}

impl<'b> Subgraph<'_, 'b> {
    /// Adds its nodes, and gives its outputs.
    pub fn add(
        &self,
        arguments: &[Tracer<'b>],
        iteration: Option<Iteration<'b>>,
    ) -> Result<Vec<Output<'b>>> {
        let outputs = self.scope.subgraph(self.owner, &self.graph, arguments, iteration);
        outputs.map_err(|error| error.context(self.name))
    }

    /// For a body that a run may skip: what its nodes require is not assumed afterwards.
    pub fn add_apart(
        &self,
        arguments: &[Tracer<'b>],
        iteration: Option<Iteration<'b>>,
    ) -> Result<Vec<Tracer<'b>>> {
        let outputs = self.scope.context.apart(|| self.add(arguments, iteration))?;
        outputs.into_iter().map(Output::into_tensor).collect()
    }

    /// The rank that an input declares, or 0 if it declares none.
    pub fn declared_rank(&self, position: usize) -> usize {
        self.graph.input.get(position).and_then(|input| input.dims().ok()).map_or(0, <[_]>::len)
    }
}
