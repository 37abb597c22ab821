//! A graph and its gradient as two graphs, for a caller that has work to do between them.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::{
    Builder, DType, Dim, Graph, Op, OpKind, Result, SEED_INPUT, SizeHints, Tracer, Type, Value,
};
use itertools::{Itertools, chain};

use super::cut::{Cut, NEVER, arithmetic, downstream};
use super::{at_gradient_of, early, pullback, with_cotangents};
use crate::graph::names::Names;
use crate::graph::rematerialize::renew_expansions;
use crate::target::costs::{Cost, LOAD_BYTE, STORE_BYTE};
use crate::{prune, rewrite, widen};

/// In elements. Memory of this size is not worth a product.
const LARGEST_KEPT_EXPANSION: f64 = 1e6;

/// Gives the forward and the backward graph.
///
/// The first has the inputs and outputs of `graph`, and then an output for each saved value. The
/// second takes some of those inputs and the saved values, by their names, and last a cotangent
/// for each of `of`. It gives the gradient of each of `wrt`. Only the first has checks.
pub fn split(graph: &Graph, of: &[&str], wrt: &[&str]) -> Result<(Graph, Graph)> {
    if graph.has_control_flow() {
        return computing_again(graph, of, wrt);
    }
    // The rewrites need to see what a saved value is, and a saved 16-bit float must not be rounded.
    let written = with_cotangents(graph, of, wrt)?;
    let joint = prune(&rewrite(&prune(&widen(&written)?)?)?)?;
    let cotangents = joint.inputs().skip(graph.inputs().len()).map(|(_, input)| input);
    let backward = downstream(&joint, &cotangents.collect_vec());
    let is_backward = joint.node_ids().map(|id| backward.contains(&id)).collect_vec();
    let joint = renew_expansions(&joint, LARGEST_KEPT_EXPANSION, |_| is_backward.clone())?;
    let halves = Halves::of(graph, &joint);
    let saved = halves.saved.iter().map(|(_, value)| joint.ty(*value));
    if early::pays(graph, &written, saved) {
        return early::split(graph, &written);
    }
    Ok((halves.forward()?, halves.backward()?))
}

/// Saves nothing but the seed, with which the backward graph draws the same numbers again.
fn computing_again(graph: &Graph, of: &[&str], wrt: &[&str]) -> Result<(Graph, Graph)> {
    let needs_seed = graph.is_random() && graph.inputs().all(|(name, _)| name != SEED_INPUT);
    let (forward, backward, whole) = (Builder::new(), Builder::new(), pullback(graph, of, wrt)?);
    let results = forward.inline(graph, &forward.inputs_of(graph))?;
    graph.outputs().zip(results).for_each(|((name, _), result)| forward.output(name, result));

    let declare = |(name, value): (&str, Value)| backward.input(name, whole.ty(value).clone());
    let mut arguments = whole.inputs().take(graph.inputs().len()).map(declare).collect_vec();
    if needs_seed {
        forward.output(SEED_INPUT, forward.seed());
        backward.input(SEED_INPUT, Type::scalar(DType::I64));
    }
    arguments.extend(whole.inputs().skip(arguments.len()).map(declare));
    let results = backward.inline(&whole, &arguments)?;
    whole.outputs().zip(results).for_each(|((name, _), result)| backward.output(name, result));
    Ok((forward.finish()?, backward.finish()?))
}

struct Halves<'g> {
    model: &'g Graph,
    /// The model, with the cotangents after its inputs and the gradients after its outputs.
    joint: &'g Graph,
    read_inputs: HashSet<Value>,
    saved: Vec<(String, Value)>,
    witnesses: Vec<(String, Type)>,
}

impl<'g> Halves<'g> {
    fn of(model: &'g Graph, joint: &'g Graph) -> Self {
        let inputs = joint.inputs().map(|(_, input)| input).collect_vec();
        let (inputs, cotangents) = inputs.split_at(model.inputs().len());
        let gradients = joint.outputs().skip(model.outputs().len()).map(|(_, output)| output);
        let hints = SizeHints::of(model);
        let cost_to_compute = |id| match is_too_costly_to_repeat(joint.op(id)) {
            true => NEVER,
            false => arithmetic(joint, id, &hints),
        };
        let cost_to_keep = |value| cost_to_keep(joint, value, &hints);
        let cut =
            Cut { graph: joint, cost_to_compute: &cost_to_compute, cost_to_keep: &cost_to_keep };
        let markers = joint.node_ids().filter(|&id| *joint.op(id) == Op::Cotangent);
        let backward = chain(cotangents.to_vec(), markers.flat_map(|id| joint.results(id)));
        let kept = cut.kept(inputs, &backward.collect_vec(), &gradients.collect_vec());

        let mut names = Names::of(joint);
        let known = chain!(&kept, cotangents).map(|&value| joint.ty(value));
        let witnesses = witnesses(model, known, &mut names);
        let (read_inputs, saved): (Vec<_>, Vec<_>) =
            kept.into_iter().partition(|value| matches!(joint.op(value.node), Op::Input { .. }));
        let named = |(number, value)| (names.fresh(format!("saved_{number}")), value);
        let saved = saved.into_iter().enumerate().map(named).collect();
        Self { model, joint, read_inputs: read_inputs.into_iter().collect(), saved, witnesses }
    }

    fn forward(&self) -> Result<Graph> {
        let (joint, builder) = (self.joint, self.builder()?);
        let cotangents = joint.inputs().skip(self.model.inputs().len());
        let unread = cotangents.map(|(_, cotangent)| builder.full(0.0, joint.ty(cotangent)));
        let arguments = chain(builder.inputs_of(self.model), unread).collect_vec();
        let copy = |id, operands: &[Tracer]| builder.add(joint.op(id).clone(), operands);
        let copies = builder.replay(joint, &arguments, copy)?;
        // An output is saved apart from itself, since the caller may change it in place.
        let saved = self.saved.iter().map(|(name, value)| (name.as_str(), *value));
        for (name, value) in chain(joint.outputs().take(self.model.outputs().len()), saved) {
            builder.output(name, copies[&value]);
        }
        let at = joint.outputs().next().map(|(_, it)| builder.at(joint.location(it.node).clone()));
        self.witnesses.iter().for_each(|(name, ty)| builder.output(name, builder.full(0.0, ty)));
        drop(at);
        prune(&builder.finish()?)
    }

    fn backward(&self) -> Result<Graph> {
        let (joint, builder) = (self.joint, self.builder()?);
        let declare = |(name, value): (&str, Value)| builder.input(name, joint.ty(value).clone());
        let own = joint.inputs().take(self.model.inputs().len());
        let mut arguments =
            Vec::from_iter(own.map(|(name, input)| match self.read_inputs.contains(&input) {
                true => declare((name, input)),
                false => builder.full(0.0, joint.ty(input)),
            }));
        let saved: HashMap<_, _> =
            self.saved.iter().map(|(name, value)| (*value, declare((name, *value)))).collect();
        self.witnesses.iter().for_each(|(name, ty)| _ = builder.input(name, ty.clone()));
        arguments.extend(joint.inputs().skip(arguments.len()).map(declare));

        let copies = builder.replay(joint, &arguments, |id, operands| {
            if matches!(joint.op(id), Op::Check(_)) {
                return Ok(Vec::new());
            }
            // What is computed again is gradient work too.
            let _at = at_gradient_of(&builder, joint, id);
            let results = joint.results(id).zip(builder.add(joint.op(id).clone(), operands)?);
            Ok(results.map(|(value, again)| saved.get(&value).copied().unwrap_or(again)).collect())
        })?;
        for (name, gradient) in joint.outputs().skip(self.model.outputs().len()) {
            builder.output(name, copies[&gradient]);
        }
        prune(&builder.finish()?)
    }

    /// Begins a graph that requires all that the model does, whichever of its ops it keeps.
    fn builder(&self) -> Result<Builder> {
        let builder = Builder::new();
        for requirement in self.model.all_requirements()? {
            builder.require(&requirement.left, &requirement.right, &requirement.reason)?;
        }
        Ok(builder)
    }
}

/// Empty tensors for the open dims of `model` that none of the `known` types has as an axis.
pub(super) fn witnesses<'t>(
    model: &Graph,
    known: impl Iterator<Item = &'t Type>,
    names: &mut Names,
) -> Vec<(String, Type)> {
    let known: HashSet<_> = known.flat_map(|ty| &ty.shape).collect();
    let lengths = model.inputs().flat_map(|(_, input)| &model.ty(input).shape);
    let unknown = lengths.filter(|dim| dim.as_symbol().is_some() && !known.contains(dim)).unique();
    let witness = |dim: &Dim| {
        (names.fresh(format!("saved_{dim}")), Type::new(DType::F32, [0.into(), dim.clone()]))
    };
    unknown.map(witness).collect()
}

fn is_too_costly_to_repeat(op: &Op) -> bool {
    match op.kind() {
        OpKind::Nested => true,
        OpKind::Reduction => matches!(op, Op::Contract(_)),
        OpKind::Source
        | OpKind::Elementwise
        | OpKind::Marker
        | OpKind::Permutation
        | OpKind::Resampling
        | OpKind::Selection => false,
    }
}

fn cost_to_keep(graph: &Graph, value: Value, hints: &SizeHints) -> Cost {
    let bytes = hints.elements(graph.ty(value)) * graph.ty(value).dtype.size() as Cost;
    match graph.op(value.node) {
        Op::Input { .. } => bytes * Cost::from(LOAD_BYTE),
        // A view loses a tie with its source, which is stored in the order that it was made in.
        op => {
            bytes * Cost::from(STORE_BYTE + LOAD_BYTE)
                + Cost::from(op.kind() == OpKind::Permutation)
        }
    }
}
