//! Lists what a file holds, even if it cannot be imported.

use std::collections::{BTreeMap, HashMap};

use gradfuse_ir::{Given, Result, Tensors, Type};
use itertools::{Itertools, chain};

use crate::order::captured_by;
use crate::{Fixed, Onnx};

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

impl Onnx {
    pub fn summary(&self) -> Summary {
        let mut users: HashMap<String, Vec<_>> = HashMap::new();
        for node in &self.graph.node {
            let read = chain(node.input.clone(), captured_by(node).unwrap_or_default());
            read.unique().for_each(|name| users.entry(name).or_default().push(node));
        }
        let weights = self.weights().into_iter().map(|(name, tensor)| Weight {
            name: name.into(),
            ty: tensor.map(|tensor| tensor.ty()),
            users: users.get(name).into_iter().flatten().map(|node| node.describe()).collect(),
        });
        let imported = self.import_general(&Fixed::default(), &Tensors::new());
        let awaits_run =
            imported.as_ref().ok().and_then(|it| it.awaits_run.as_ref()).map(ToString::to_string);
        let graph = imported.map(|imported| imported.graph);
        let inferred: HashMap<_, _> = graph
            .iter()
            .flat_map(|graph| graph.outputs().map(|(name, value)| (name, graph.ty(value))))
            .collect();
        let outputs =
            self.graph.output.iter().map(|output| {
                (output.name.clone(), inferred.get(&*output.name).map(|&ty| ty.clone()))
            });
        let unsupported_ops = self.op_counts.unsupported_ops();
        let mut problems = if graph.is_ok() { Vec::new() } else { self.survey() };
        if problems.is_empty() && unsupported_ops.is_empty() {
            problems.extend(graph.as_ref().err().cloned());
        }
        Summary {
            inputs: self
                .inputs_of_run(&Fixed::default(), &Given::new())
                .into_iter()
                .map(|(name, ty)| (name.into(), ty))
                .collect(),
            outputs: outputs.collect(),
            weights: weights.collect(),
            op_counts: self.op_counts.by_op.clone(),
            problems: problems.iter().map(ToString::to_string).collect(),
            awaits_run,
            unsupported_ops,
        }
    }
}
