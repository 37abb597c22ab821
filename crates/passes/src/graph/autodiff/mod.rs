//! Reverse-mode differentiation. The result is an ordinary graph, so it can be differentiated
//! again. Composite ops have no rules: their gradients follow from their definitions.

mod control;
mod cut;
mod early;
mod norms;
mod residuals;
mod reverse;
mod rules;
mod scan;
mod split;

use std::collections::HashMap;

use gradfuse_ir::{
    Builder, Dim, Direction, Graph, LocationGuard, NodeId, Result, SizeHints, Tracer, Type, Value,
    ensure, invalid,
};
use itertools::{Itertools, chain};

use crate::graph::flow::{ANY, Flow};
use crate::graph::names::Names;
use crate::{decompose, prune};
use reverse::ReversePass;
pub use split::split;

/// Adds an output `<prefix><name>`, the gradient of the output `of`, for each input or weight in
/// `wrt`. Unless `of` has rank 0, the input `seed_<of>` holds its cotangent.
pub fn gradient(graph: &Graph, of: &str, wrt: &[String], prefix: &str) -> Result<Graph> {
    let wrt = wrt.iter().map(String::as_str).unique().collect_vec();
    let model = differentiable(graph, &[of], &wrt)?;
    let mut names = Names::of(graph);
    let named = |name| {
        let new = format!("{prefix}{name}");
        ensure!(
            names.fresh(new.clone()) == new,
            "the gradient of `{name}` cannot be called `{new}`, which is taken: use another prefix"
        );
        Ok((name, new))
    };
    let wrt: Vec<_> = wrt.into_iter().map(named).try_collect()?;

    let builder = Builder::new();
    let inputs = builder.inputs_of(&model);
    let seeds = vec![(output(&model, of)?, seed(&builder, &model, &inputs, of)?)];
    add_gradients(&builder, &model, &inputs, seeds, &wrt)?;
    with_weights_of(graph, &prune(&builder.finish()?)?)
}

/// From the inputs of `graph`, and then a cotangent for each of `of`, to the gradient of each of
/// `wrt` alone.
pub fn pullback(graph: &Graph, of: &[&str], wrt: &[&str]) -> Result<Graph> {
    let (joint, builder) = (with_cotangents(graph, of, wrt)?, Builder::new());
    let results = joint.outputs().zip(builder.inline(&joint, &builder.inputs_of(&joint))?);
    results
        .skip(graph.outputs().len())
        .for_each(|((name, _), result)| builder.output(name, result));
    with_weights_of(graph, &prune(&builder.finish()?)?)
}

/// `graph` with an input more for each of `of`, and an output more for each of `wrt`.
fn with_cotangents(graph: &Graph, of: &[&str], wrt: &[&str]) -> Result<Graph> {
    let (model, mut names) = (differentiable(graph, of, wrt)?, Names::of(graph));
    let builder = Builder::new();
    let inputs = builder.inputs_of(&model);
    let seed = |name: &&str| {
        let target = output(&model, name)?;
        Ok((
            target,
            cotangent_input(&builder, &names.fresh(format!("seed_{name}")), &model, target),
        ))
    };
    let seeds = of.iter().map(seed).collect::<Result<_>>()?;
    let wrt = wrt.iter().map(|&name| (name, names.fresh(format!("grad_{name}")))).collect_vec();
    add_gradients(&builder, &model, &inputs, seeds, &wrt)?;
    builder.finish()
}

/// Adds the outputs of `model`, and for each pair in `wrt` the first's gradient under the second.
fn add_gradients<'b>(
    builder: &'b Builder,
    model: &Graph,
    inputs: &[Tracer<'b>],
    seeds: Vec<(Value, Tracer<'b>)>,
    wrt: &[(&str, String)],
) -> Result<()> {
    let variables: HashMap<_, _> = variables(model).collect();
    let (starts, ends) = (wrt.iter().map(|(name, _)| variables[name]), seeds.iter().map(|it| it.0));
    let active = Flow::of(model, rules::has_gradient).between(starts, ends);
    let pass = ReversePass::forward(builder, model, inputs, active, &SizeHints::of(model))?;
    // A gradient of zeros comes from no op, and is located at what was differentiated.
    let _at = seeds.first().map(|(target, _)| at_gradient_of(builder, model, target.node));
    let fitted = seeds.into_iter().map(|(target, seed)| {
        let reason =
            format!("the cotangent {} must fit its output {}", seed.ty(), model.ty(target));
        Ok((target, seed.conform(&model.ty(target).shape, &reason)?))
    });
    let gradients = pass.backward(fitted.collect::<Result<Vec<_>>>()?)?;

    model.outputs().for_each(|(name, value)| builder.output(name, pass.copy(value)));
    for (variable, name) in wrt.iter().map(|(variable, name)| (variables[variable], name)) {
        let zeros = || builder.full(0.0, model.ty(variable));
        builder.output(name, gradients.get(&variable).copied().unwrap_or_else(zeros));
    }
    Ok(())
}

/// Marks what is added to `builder` as gradient work that derives from the node `id`.
fn at_gradient_of<'b>(builder: &'b Builder, graph: &Graph, id: NodeId) -> LocationGuard<'b> {
    builder.at(graph.location(id).with_direction(Direction::Gradient))
}

/// `graph` in primitives, if `of` are its float outputs and `wrt` its float inputs or weights.
fn differentiable(graph: &Graph, of: &[&str], wrt: &[&str]) -> Result<Graph> {
    for name in of {
        let ty = graph.ty(output(graph, name)?);
        ensure!(ty.dtype.is_float(), "output `{name}` is {ty}, and only floats have a gradient");
    }
    ensure!(!wrt.is_empty(), "a gradient needs at least one input or weight to be taken for");
    let variables: HashMap<_, _> = variables(graph).collect();
    for name in wrt {
        let variable = variables.get(name).ok_or_else(|| {
            let (inputs, weights) = (listed(graph.inputs()), graph.weights().count());
            invalid!(
                "`{name}` is neither one of the inputs [{inputs}] nor of the {weights} weights"
            )
        })?;
        let ty = graph.ty(*variable);
        ensure!(ty.dtype.is_float(), "`{name}` is {ty}, and only floats have a gradient");
    }
    with_weights_of(graph, &prune(&decompose(graph)?)?)
}

fn seed<'b>(
    builder: &'b Builder,
    model: &Graph,
    inputs: &[Tracer<'b>],
    of: &str,
) -> Result<Tracer<'b>> {
    let target = output(model, of)?;
    let (name, ty) = (format!("seed_{of}"), model.ty(target));
    if ty.rank() == 0 {
        return Ok(builder.scalar(1.0, ty.dtype));
    }
    if chain!(variables(model), model.outputs()).all(|(taken, _)| taken != name) {
        return Ok(cotangent_input(builder, &name, model, target));
    }
    // An earlier gradient of the same output left its seed, which this one shares.
    let sources = Flow::of(model, ANY).upstream([target]);
    let fits = |own: &Type| {
        own == ty
            || (own.dtype, own.rank(), true) == (ty.dtype, ty.rank(), model.has_control_flow())
    };
    let is_seed = |(own, input)| own == name && fits(model.ty(input)) && !sources.contains(&input);
    let position = model.inputs().position(is_seed);
    position.map(|position| inputs[position]).ok_or_else(|| {
        invalid!("the cotangent of `{of}` needs an input `{name}`, but that name is taken")
    })
}

/// An input of the type of `target`, but with an open dim for each length that is computed.
fn cotangent_input<'b>(
    builder: &'b Builder,
    name: &str,
    model: &Graph,
    target: Value,
) -> Tracer<'b> {
    let (mut ty, computed) = (model.ty(target).clone(), model.computed_dims());
    for (axis, length) in ty.shape.iter_mut().enumerate() {
        if !length.symbols().is_disjoint(&computed) {
            *length = Dim::symbol(&builder.fresh_dim(&format!("{name}_{axis}")));
        }
    }
    builder.input(name, ty)
}

/// `graph` with every weight that `model` has, whether it uses them or not.
fn with_weights_of(model: &Graph, graph: &Graph) -> Result<Graph> {
    let builder = Builder::new();
    let inputs = builder.inputs_of(graph);
    for (name, tensor, _) in model.weights() {
        builder.weight(name, tensor.clone());
    }
    for ((name, _), copy) in graph.outputs().zip(builder.inline(graph, &inputs)?) {
        builder.output(name, copy);
    }
    builder.finish()
}

fn variables(graph: &Graph) -> impl Iterator<Item = (&str, Value)> {
    chain!(graph.inputs(), graph.weights().map(|(name, _, value)| (name, value)))
}

fn output(graph: &Graph, name: &str) -> Result<Value> {
    let found = graph.outputs().find(|(own, _)| *own == name).map(|(_, value)| value);
    found
        .ok_or_else(|| invalid!("`{name}` is not one of the outputs [{}]", listed(graph.outputs())))
}

fn listed<'a>(values: impl Iterator<Item = (&'a str, Value)>) -> String {
    values.map(|(name, _)| format!("`{name}`")).join(", ")
}
