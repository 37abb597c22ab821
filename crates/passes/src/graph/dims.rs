//! Replaces open dims, with numbers or with each other.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use gradfuse_ir::limits::MAX_ELEMENTS;
use gradfuse_ir::{
    Atom, Bindings, Builder, Dim, Graph, Op, Requirement, Result, Scan, Shape, Slide, Symbol,
    Tracer, Type, Value, Window, ensure,
};
use itertools::{Itertools, chain};

use crate::SizeClass;

/// Refuses a name that is no open dim of the graph, and a number that is no length.
pub fn check_bindings(graph: &Graph, bindings: &Bindings) -> Result<()> {
    let open = open_dims(graph);
    for (name, &value) in bindings {
        let listed = open.iter().format(", ");
        ensure!(open.contains(name), "there is no open dim `{name}`; the inputs have [{listed}]");
        ensure!(
            (0..=MAX_ELEMENTS).contains(&value),
            "the dim `{name}` must be from 0 to 2^48, got {value}"
        );
    }
    Ok(())
}

/// Fixes some open dims to numbers.
pub fn bind_dims(graph: &Graph, bindings: &Bindings) -> Result<Graph> {
    check_bindings(graph, bindings)?;
    let numbers =
        Substitution(bindings.iter().map(|(name, &n)| (name.clone(), n.into())).collect());
    // An axis that becomes the literal 1 broadcasts, which could hide a mismatch from the ops.
    for Requirement { left, right, reason } in graph.all_requirements()? {
        Requirement::unless_proved(&numbers.dim(&left), &numbers.dim(&right), reason)?;
    }
    numbers.graph(graph)
}

/// Tells the graph's open dims what a size class knows of them. The result is right for that class
/// alone, and nothing in it says so.
pub(crate) fn assume_class(graph: &Graph, class: &SizeClass) -> Result<Graph> {
    let names = chain!(class.most.keys(), class.multiples.keys(), class.likely.keys());
    let symbols = names.map(|name| {
        let symbol = Symbol {
            name: name.clone(),
            most: *class.most.get(name).unwrap_or(&MAX_ELEMENTS),
            factor: *class.multiples.get(name).unwrap_or(&1),
            likely: class.likely.get(name).copied(),
        };
        (name.clone(), Atom::Symbol(symbol.into()).into())
    });
    let ones = class.ones.iter().map(|name| (name.clone(), 1.into()));
    Substitution(chain(symbols, ones).collect()).graph(graph)
}

/// Gives one name to open dims that must be equal, and fixes those that must be a number. The
/// types of the inputs may change, so runs must be checked against the signature of `graph`.
pub fn unify_dims(graph: &Graph) -> Result<Graph> {
    let requirements = graph.all_requirements()?;
    let mut names = Substitution::default();
    loop {
        let known = names.0.len();
        for Requirement { left, right, .. } in &requirements {
            names.equate(&names.dim(left), &names.dim(right));
        }
        if names.0.len() == known {
            return spell_multiples(&names.graph(graph)?);
        }
    }
}

/// Writes a dim `C` that must be a multiple of 8 as `8 * (C / 8)`, past the inputs that give it.
/// Loops over `C` can then be split to line up with those over its groups.
fn spell_multiples(graph: &Graph) -> Result<Graph> {
    let mut multiples = Substitution::default();
    for Requirement { left, right, .. } in graph.all_requirements()? {
        let gap = left - right;
        gap.for_each_atom(|atom| {
            if let Atom::Div(whole, part) = atom
                && let (Some(name), Some(2..)) = (whole.as_symbol(), part.as_constant())
                && [gap.clone(), -gap.clone()].contains(&whole.modulo(part))
            {
                multiples.0.entry(name.clone()).or_insert(whole.floor_div(part) * part);
            }
        });
    }
    multiples.past_inputs(graph)
}

pub(crate) fn open_dims(graph: &Graph) -> BTreeSet<Arc<str>> {
    graph.inputs().flat_map(|(_, input)| &graph.ty(input).shape).flat_map(Dim::symbols).collect()
}

/// What stands for each replaced symbol. Replacing twice changes nothing more.
#[derive(Default)]
struct Substitution(BTreeMap<Arc<str>, Dim>);

impl Substitution {
    fn equate(&mut self, left: &Dim, right: &Dim) {
        let is_plain =
            |dim: &Dim| dim.as_symbol().is_some() || dim.as_constant().is_some_and(|n| n >= 0);
        for (old, new) in [(left, right), (right, left)] {
            if let Some(name) = old.as_symbol().filter(|_| old != new && is_plain(new)) {
                self.0.values_mut().filter(|dim| *dim == old).for_each(|dim| *dim = new.clone());
                self.0.insert(name.clone(), new.clone());
                return;
            }
        }
    }

    fn graph(&self, graph: &Graph) -> Result<Graph> {
        self.graph_with(graph, |op| self.op(op))
    }

    fn past_inputs(&self, graph: &Graph) -> Result<Graph> {
        self.graph_with(graph, |op| match op {
            Op::Input { .. } => Ok(op.clone()),
            _ => self.op(op),
        })
    }

    fn graph_with(&self, graph: &Graph, replace: impl Fn(&Op) -> Result<Op>) -> Result<Graph> {
        if self.0.is_empty() {
            return Ok(graph.clone());
        }
        let builder = Builder::new();
        for Requirement { left, right, reason } in graph.requirements() {
            builder.require(&self.dim(left), &self.dim(right), reason)?;
        }
        let mut copies: HashMap<Value, Tracer> = HashMap::new();
        for id in graph.node_ids() {
            let operands = graph.operands(id).iter().map(|operand| copies[operand]).collect_vec();
            let _at = builder.at(graph.location(id).clone());
            let results = replace(graph.op(id)).and_then(|op| match op {
                Op::Reshape(shape) => Ok(vec![operands[0].reshape(&shape)]),
                Op::Dim(dim, dtype) => Ok(vec![builder.dim(dim, dtype)]),
                op => builder.add(op, &operands),
            });
            let results = results.map_err(|error| error.context(graph.describe(id)))?;
            for (value, copy) in graph.results(id).zip_eq(results) {
                // A composite may spell a length in another way, now that it knows more.
                let copy = copy.reshape(&self.shape(&graph.ty(value).shape));
                copies.insert(value, graph.label(value).map_or(copy, |l| copy.labelled(l)));
            }
        }
        graph.outputs().for_each(|(name, value)| builder.output(name, copies[&value]));
        builder.finish()
    }

    fn op(&self, op: &Op) -> Result<Op> {
        let mut op = op.clone();
        match &mut op {
            Op::Input { ty: Type { shape, .. }, .. }
            | Op::Reshape(shape)
            | Op::Broadcast(shape) => {
                *shape = self.shape(shape);
            }
            Op::Dim(dim, _) | Op::Iota(dim, _) | Op::Scatter { length: dim, .. } => {
                *dim = self.dim(dim);
            }
            Op::Slice(windows) | Op::Pad(windows) => {
                for Window { start, length, .. } in windows {
                    (*start, *length) = (self.dim(start), self.dim(length));
                }
            }
            Op::Unfold(slides) | Op::OverlapAdd(slides) => {
                for Slide { length, size, .. } in slides {
                    (*length, *size) = (self.dim(length), self.dim(size));
                }
            }
            Op::Scan(Scan { body, steps, .. }) => {
                (*body, *steps) = (Arc::new(self.graph(body)?), self.dim(steps));
            }
            Op::Control(control) => {
                let map_type = |ty: &Type| Type::new(ty.dtype, self.shape(&ty.shape));
                *control = control.map(|body| self.graph(body), map_type)?;
            }
            Op::Check(check) => check.limit = self.dim(&check.limit),
            Op::Composite(composite) => {
                *composite = composite.map_attributes(|it| it.map_dims(&|dim| self.dim(dim)));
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
            | Op::ScaleGradient => {}
        }
        Ok(op)
    }

    fn shape(&self, shape: &[Dim]) -> Shape {
        shape.iter().map(|length| self.dim(length)).collect()
    }

    fn dim(&self, dim: &Dim) -> Dim {
        dim.substitute(&|atom| self.0.get(atom.name()?).cloned())
    }
}
