//! Checks the invariants of a graph:
//!
//! - Each node's types are those that its op gives for its operands, which come before it.
//! - No two inputs or weights share a name, and no two outputs do.
//! - Every open dim, in a type, an op or a requirement, is by itself an axis of an input of the
//!   outermost graph, or is bound by an earlier op. A run can then find its value. No op binds a dim
//!   that is visible already.
//! - No dim holds an index, since those belong to kernels.
//! - All of this holds in each body.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::{Itertools, chain};

use crate::infer::infer;
use crate::{Atom, Control, Dim, Graph, NodeId, Op, Result, ensure, invalid};

/// Gives the first invariant that `graph` breaks.
pub fn verify(graph: &Graph) -> Result<()> {
    Verifier::of(graph, true).graph(graph)
}

/// Like [`verify`], but takes the types as the builder inferred them, which is most of the work.
pub fn verify_names(graph: &Graph) -> Result<()> {
    Verifier::of(graph, false).graph(graph)
}

#[derive(Clone)]
struct Verifier<'g> {
    open_dims: HashSet<&'g str>,
    infers: bool,
}

impl<'g> Verifier<'g> {
    fn of(graph: &'g Graph, infers: bool) -> Self {
        let axes = graph.inputs().flat_map(|(_, input)| &graph.ty(input).shape);
        Self { open_dims: axes.filter_map(Dim::as_symbol).map(|name| &**name).collect(), infers }
    }

    fn graph(mut self, graph: &'g Graph) -> Result<()> {
        let inputs = graph.inputs().map(|(name, _)| name);
        distinct("inputs or weights", chain!(inputs, graph.weights().map(|(name, ..)| name)))?;
        distinct("outputs", graph.outputs().map(|(name, _)| name))?;
        for id in graph.node_ids() {
            self.node(graph, id).map_err(|error| error.context(graph.describe(id)))?;
        }
        graph.requirements().iter().try_for_each(|each| {
            let checked = self.dim(&each.left).and(self.dim(&each.right));
            checked.map_err(|error| error.context(&each.reason))
        })
    }

    fn bind(&mut self, names: impl IntoIterator<Item = &'g Arc<str>>) -> Result<()> {
        for name in names {
            ensure!(self.open_dims.insert(name), "there is already a dim called `{name}`");
        }
        Ok(())
    }

    fn node(&mut self, graph: &'g Graph, id: NodeId) -> Result<()> {
        let (node, operands) = (graph.node(id), graph.operands(id));
        ensure!(operands.iter().all(|operand| operand.node < id), "an operand comes after it");
        node.op.dims().into_iter().try_for_each(|dim| self.dim(dim))?;
        for body in node.op.bodies() {
            let mut inner = self.clone();
            if let Op::Control(Control::While { carries, results, .. }) = &node.op {
                let axes = results.types[..*carries].iter().flat_map(|ty| &ty.shape);
                inner.bind(
                    axes.filter(|it| results.is_own(it)).filter_map(Dim::as_symbol).unique(),
                )?;
            }
            inner.graph(body)?;
        }
        if let Op::Control(control) = &node.op {
            self.bind(control.binds())?;
            node.types.iter().flat_map(|ty| &ty.shape).try_for_each(|dim| self.dim(dim))?;
        }
        if !self.infers {
            return Ok(());
        }
        let types = infer(&node.op, &operands.iter().map(|&x| graph.ty(x)).collect_vec())?.types;
        ensure!(
            types == node.types,
            "expected the types ({}), got ({})",
            types.iter().format(", "),
            node.types.iter().format(", ")
        );
        Ok(())
    }

    fn dim(&self, dim: &Dim) -> Result<()> {
        ensure!(!dim.has_indices(), "the dim {dim} holds an index");
        let mut unknown = None;
        dim.for_each_atom(|atom| match atom {
            Atom::Symbol(it) if !self.open_dims.contains(&*it.name) => {
                unknown = Some(it.name.clone())
            }
            _ => {}
        });
        unknown.map_or(Ok(()), |name| {
            Err(invalid!("the open dim `{name}` must be, by itself, an axis of some input"))
        })
    }
}

fn distinct<'a>(what: &str, names: impl Iterator<Item = &'a str>) -> Result<()> {
    names.duplicates().next().map_or(Ok(()), |name| Err(invalid!("two {what} are called `{name}`")))
}
