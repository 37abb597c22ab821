//! Describes a model file for people.

use std::collections::BTreeMap;
use std::path::Path;

use gradfuse_import::{Summary, Weight};
use gradfuse_ir::plan::Storage;
use gradfuse_ir::{Graph, Result, Type};
use gradfuse_runtime::image::{Block, Image};
use itertools::{Itertools, chain};

use crate::Model;
use crate::files;

/// Lists a file's inputs, outputs, weights and ops. Unsupported ops are listed, not refused.
/// A `.gfx` program is described whatever its target.
pub fn inspect(path: impl AsRef<Path>) -> Result<String> {
    Ok(inspect_with_verdict(path.as_ref())?.0)
}

/// Also tells whether the description names anything that would stop every run.
#[doc(hidden)]
pub fn inspect_with_verdict(path: &Path) -> Result<(String, bool)> {
    if files::is_program(path) {
        return Ok((describe_program(&Image::open(path)?), false));
    }
    let summary = match files::open_foreign(path)? {
        Some(file) => file.summary(),
        None => summarize(Model::load(path)?.graph()),
    };
    let is_stopped = !(summary.unsupported_ops.is_empty() && summary.problems.is_empty());
    Ok((render(summary), is_stopped))
}

fn describe_program(Image { target, routine, blocks, fixed_inputs }: &Image) -> String {
    let plans = blocks.iter().map(|block| &block.general.plan).collect_vec();
    let signature = routine.as_ref().map_or_else(|| &plans[0].signature, |it| &it.signature);
    let classes = blocks.iter().flat_map(|Block { general, classes }| {
        classes.iter().map(|class| {
            let is_own = |it: &_| !general.plan.signature.requirements.contains(it);
            let required = class.plan.signature.requirements.iter();
            required.filter(|it| is_own(it)).map(|it| &it.reason).join(", ")
        })
    });
    let typed =
        |ports: &[(String, Type)]| ports.iter().map(|(name, ty)| format!("{name}: {ty}")).collect();
    let fixed = fixed_inputs.iter().map(|(name, value)| format!("{name}: {value:?}"));
    let with_setups = plans.iter().flat_map(|&plan| chain(plan.setup.as_deref(), [plan]));
    let constants = with_setups.flat_map(|plan| &plan.buffers).filter_map(|it| match &it.storage {
        Storage::Constant(tensor) => Some(tensor),
        _ => None,
    });
    let bytes: usize = constants.unique_by(|it| it.identity()).map(|it| it.bytes().len()).sum();
    let in_place = plans.iter().flat_map(|plan| &plan.in_place).map(|&(input, output)| {
        format!("{} by {}", signature.inputs[input].0, signature.outputs[output].0)
    });
    let routine = routine.as_ref().map(ToString::to_string).unwrap_or_default();
    let launches = plans.iter().flat_map(|plan| &plan.launches);
    sections([
        ("target", vec![target.to_string()]),
        ("inputs", typed(&signature.inputs)),
        ("fixed inputs", fixed.collect()),
        ("outputs", typed(&signature.outputs)),
        ("overwritten in a state", in_place.collect()),
        ("weights and constants", vec![format!("{bytes} bytes")]),
        ("classes of size", classes.collect()),
        ("control flow", routine.lines().map(String::from).collect()),
        ("launches", launches.map(|launch| launch.label.clone()).collect()),
    ])
}

fn summarize(graph: &Graph) -> Summary {
    let ty = |value| graph.ty(value).clone();
    let weights = graph.weights().map(|(name, _, value)| Weight {
        name: name.into(),
        ty: Ok(ty(value)),
        users: graph.users(value).sorted().dedup().map(|user| graph.describe(user)).collect(),
    });
    let mut op_counts = BTreeMap::new();
    count_ops(graph, &mut op_counts);
    Summary {
        inputs: graph.inputs().map(|(name, value)| (name.into(), Ok(ty(value)))).collect(),
        outputs: graph.outputs().map(|(name, value)| (name.into(), Some(ty(value)))).collect(),
        weights: weights.collect(),
        op_counts,
        ..Summary::default()
    }
}

fn count_ops(graph: &Graph, counts: &mut BTreeMap<String, usize>) {
    for op in graph.node_ids().map(|id| graph.op(id)) {
        op.bodies().iter().for_each(|body| count_ops(body, counts));
        if !op.is_data() {
            *counts.entry(op.name()).or_default() += 1;
        }
    }
}

fn render(summary: Summary) -> String {
    let Summary { inputs, outputs, weights, op_counts, unsupported_ops, problems, awaits_run } =
        summary;
    let typed = |name: String, ty: Result<Type>| match ty {
        Ok(ty) => format!("{name}: {ty}"),
        Err(error) => format!("{name}: ({error})"),
    };
    let output = |(name, ty): (String, Option<Type>)| match ty {
        Some(ty) => format!("{name}: {ty}"),
        None => name,
    };
    let weight = |Weight { name, ty, users }| match users.is_empty() {
        true => format!("{}, used by no node", typed(name, ty)),
        false => format!("{}, used by {}", typed(name, ty), users.join(", ")),
    };
    sections([
        ("inputs", inputs.into_iter().map(|(name, ty)| typed(name, ty)).collect()),
        ("outputs", outputs.into_iter().map(output).collect()),
        ("weights", weights.into_iter().map(weight).collect()),
        ("ops", op_counts.iter().map(|(op, count)| format!("{op}: {count}")).collect()),
        ("unsupported ops", unsupported_ops),
        ("what else would stop a run", problems),
        ("runs, but cannot be saved or differentiated as it is", awaits_run.into_iter().collect()),
    ])
}

/// Leaves out those with no lines.
fn sections<const N: usize>(titled: [(&str, Vec<String>); N]) -> String {
    let shown = titled.into_iter().filter(|(_, lines)| !lines.is_empty());
    shown.map(|(title, lines)| chain([format!("{title}:")], lines).join("\n  ") + "\n").collect()
}
