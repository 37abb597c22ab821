//! The gradient of a loss, taken with the loss itself. A gradient is linear in its cotangent, so if
//! that is one number, the backward graph need only multiply by it. All that the gradient reads is
//! then used while it is in cache, and none of it waits in memory.

use gradfuse_ir::{Builder, Graph, Result, SizeHints, Type};
use itertools::{Itertools, chain};

use super::split::witnesses;
use crate::graph::names::Names;
use crate::prune;

/// `joint` is `model` with its cotangents and gradients, and `saved` is what it would keep otherwise.
pub(super) fn pays<'t>(
    model: &Graph,
    joint: &Graph,
    saved: impl Iterator<Item = &'t Type>,
) -> bool {
    let hints = SizeHints::of(model);
    let bytes = |ty: &Type| hints.elements(ty) * ty.dtype.size() as u128;
    let cotangents = joint.inputs().skip(model.inputs().len()).map(|(_, it)| joint.ty(it).rank());
    let gradients = joint.outputs().skip(model.outputs().len()).map(|(_, it)| bytes(joint.ty(it)));
    // A loss is scaled to keep its 16-bit gradients from underflowing, which needs the scale first.
    let mut types = joint.node_ids().flat_map(|id| &joint.node(id).types);
    cotangents.eq([0])
        && types.all(|ty| ty.dtype.arithmetic() == ty.dtype)
        && gradients.sum::<u128>() < saved.map(bytes).sum()
}

/// The same two graphs as [`super::split`] gives. The gradients are what is saved.
pub(super) fn split(model: &Graph, joint: &Graph) -> Result<(Graph, Graph)> {
    let (seed_name, seed) = joint.inputs().last().expect("there is one cotangent");
    let (forward, backward, mut names) = (Builder::new(), Builder::new(), Names::of(joint));
    let location = joint.outputs().last().map(|(_, it)| joint.location(it.node).clone());
    let located = location.map(|it| [forward.at(it.clone()), backward.at(it)]);
    let one = forward.scalar(1.0, joint.ty(seed).dtype);
    let results = forward.inline(joint, &chain(forward.inputs_of(model), [one]).collect_vec())?;
    let mut results = joint.outputs().map(|(name, _)| name).zip(results);
    results.by_ref().take(model.outputs().len()).for_each(|(name, it)| forward.output(name, it));

    let saved = results.enumerate().map(|(number, (name, gradient))| {
        let own = names.fresh(format!("saved_{number}"));
        forward.output(&own, gradient);
        (name, backward.input(&own, gradient.ty()))
    });
    let saved = saved.collect_vec();
    let gradients = joint.outputs().skip(model.outputs().len()).map(|(_, it)| joint.ty(it));
    for (name, ty) in witnesses(model, gradients, &mut names) {
        forward.output(&name, forward.full(0.0, &ty));
        backward.input(&name, ty);
    }
    let seed = backward.input(seed_name, joint.ty(seed).clone());
    saved.into_iter().for_each(|(name, it)| backward.output(name, it * seed.cast(it.dtype())));
    drop(located);
    Ok((prune(&forward.finish()?)?, backward.finish()?))
}
