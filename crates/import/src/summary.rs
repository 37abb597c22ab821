//! Lists what a file holds, even if it cannot be imported.

use std::collections::{BTreeMap, HashMap};

use gradfuse_ir::{Given, Result, Tensors, Type};

use crate::{Fixed, ModelFile, variants};

/// The parts of a model. A type is an error where it cannot be read, and `None` where unknown.
#[derive(Debug, Default)]
pub struct Summary {
    pub inputs: Vec<(String, Result<Type>)>,
    pub outputs: Vec<(String, Option<Type>)>,
    pub weights: Vec<Weight>,
    pub op_counts: BTreeMap<String, usize>,
    pub unsupported_ops: Vec<String>,
    /// What else would stop every run.
    pub problems: Vec<String>,
    /// Why it has no graph until a run gives values or sizes.
    pub awaits_run: Option<String>,
}

#[derive(Debug)]
pub struct Weight {
    pub name: String,
    pub ty: Result<Type>,
    pub users: Vec<String>,
}

pub(crate) fn of(file: &(impl ModelFile + ?Sized)) -> Summary {
    let imported = file.import_general(&Fixed::default(), &Tensors::new());
    let awaits_run =
        imported.as_ref().ok().and_then(|it| it.awaits_run.as_ref()).map(ToString::to_string);
    let graph = imported.map(|imported| imported.graph);
    let inferred: HashMap<_, _> = graph
        .iter()
        .flat_map(|graph| graph.outputs().map(|(name, value)| (name, graph.ty(value))))
        .collect();
    let output = |name: &str| (name.into(), inferred.get(name).map(|&ty| ty.clone()));
    let unsupported_ops = file.op_counts().unsupported_ops();
    let mut problems = if graph.is_ok() { Vec::new() } else { variants::survey(file) };
    if problems.is_empty() && unsupported_ops.is_empty() {
        problems.extend(graph.as_ref().err().cloned());
    }
    let inputs = variants::inputs_of_run(file, &Fixed::default(), &Given::new());
    Summary {
        inputs: inputs.into_iter().map(|(name, ty)| (name.into(), ty)).collect(),
        outputs: file.outputs().into_iter().map(output).collect(),
        weights: file.weights(),
        op_counts: file.op_counts().by_op.clone(),
        problems: problems.iter().map(ToString::to_string).collect(),
        awaits_run,
        unsupported_ops,
    }
}
