//! Checks the invariants of a graph:
//!
//! - Each node's types are those that its op gives for its operands, which come before it.
//! - No two inputs or weights share a name, and no two outputs do.
//! - Every open dim, in a type, an op or a requirement, is by itself an axis of an input of the
//!   outermost graph. A run can then read its value from the inputs.
//! - No dim holds an index, since those belong to kernels.
//! - All of this holds in the body of each scan.

use std::collections::HashSet;

use itertools::{Itertools, chain};

use crate::infer::infer;
use crate::{Atom, Attribute, Dim, Graph, NodeId, Op, Result, ensure, invalid};

/// Gives the first invariant that `graph` breaks.
pub fn verify(graph: &Graph) -> Result<()> {
    Verifier::of(graph, true).graph(graph)
}

/// Like [`verify`], but takes the types as the builder inferred them, which is most of the work.
pub fn verify_names(graph: &Graph) -> Result<()> {
    Verifier::of(graph, false).graph(graph)
}

struct Verifier<'g> {
    open_dims: HashSet<&'g str>,
    infers: bool,
}

impl<'g> Verifier<'g> {
    fn of(graph: &'g Graph, infers: bool) -> Self {
        let axes = graph.inputs().flat_map(|(_, input)| &graph.ty(input).shape);
        Self { open_dims: axes.filter_map(Dim::as_symbol).map(|name| &**name).collect(), infers }
    }

    fn graph(&self, graph: &Graph) -> Result<()> {
        let inputs = graph.inputs().map(|(name, _)| name);
        distinct("inputs or weights", chain!(inputs, graph.weights().map(|(name, ..)| name)))?;
        distinct("outputs", graph.outputs().map(|(name, _)| name))?;
        for each in graph.requirements() {
            let checked = self.dim(&each.left).and(self.dim(&each.right));
            checked.map_err(|error| error.context(&each.reason))?;
        }
        graph.node_ids().try_for_each(|id| {
            self.node(graph, id).map_err(|error| error.context(graph.describe(id)))
        })
    }

    fn node(&self, graph: &Graph, id: NodeId) -> Result<()> {
        let (node, operands) = (graph.node(id), graph.operands(id));
        ensure!(operands.iter().all(|operand| operand.node < id), "an operand comes after it");
        dims(&node.op).into_iter().try_for_each(|dim| self.dim(dim))?;
        node.op.bodies().iter().try_for_each(|body| self.graph(body))?;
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

/// The dims that an op itself holds. Those of its results are made of these and of its operands'.
fn dims(op: &Op) -> Vec<&Dim> {
    match op {
        Op::Input { ty, .. } => ty.shape.iter().collect(),
        Op::Reshape(shape) | Op::Broadcast(shape) => shape.iter().collect(),
        Op::Dim(dim, _) | Op::Iota(dim, _) | Op::Scatter { length: dim, .. } => vec![dim],
        Op::Slice(windows) | Op::Pad(windows) => {
            windows.iter().flat_map(|window| [&window.start, &window.length]).collect()
        }
        Op::Unfold(slides) | Op::OverlapAdd(slides) => {
            slides.iter().flat_map(|slide| [&slide.length, &slide.size]).collect()
        }
        Op::Scan(scan) => vec![&scan.steps],
        Op::Check(check) => vec![&check.limit],
        Op::Composite(composite) => {
            composite.attributes().iter().flat_map(|(_, value)| attribute_dims(value)).collect()
        }
        Op::Constant { .. }
        | Op::Scalar(..)
        | Op::Unary(_)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Select
        | Op::Cast(_)
        | Op::Transpose(_)
        | Op::Concat { .. }
        | Op::Reduce { .. }
        | Op::Gather { .. }
        | Op::Contract(_)
        | Op::Cotangent
        | Op::ScaleGradient => Vec::new(),
    }
}

fn attribute_dims(attribute: &Attribute) -> Vec<&Dim> {
    match attribute {
        Attribute::Int(dim) => vec![dim],
        Attribute::List(items) => items.iter().flat_map(attribute_dims).collect(),
        Attribute::None | Attribute::Bool(_) | Attribute::Float(_) | Attribute::Text(_) => {
            Vec::new()
        }
    }
}
