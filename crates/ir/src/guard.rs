//! Guards: the facts about a run's inputs under which one variant of a model is right.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Bindings, DType, Dim, Requirement, Result, Shaped, Tensor, Tensors, Type};

/// A tensor in any kind of memory, whose elements the host can get.
pub trait Readable: Shaped + Sync {
    fn read(&self) -> Result<Tensor>;
}

/// The inputs of one run, wherever they are.
pub type Given<'t> = BTreeMap<String, &'t dyn Readable>;

pub fn given<T: Readable>(tensors: &BTreeMap<String, T>) -> Given<'_> {
    tensors.iter().map(|(name, tensor)| (name.clone(), tensor as _)).collect()
}

impl Readable for Tensor {
    fn read(&self) -> Result<Tensor> {
        Ok(self.clone())
    }
}

impl Shaped for &dyn Readable {
    fn dtype_and_shape(&self) -> (DType, &[usize]) {
        (**self).dtype_and_shape()
    }
}

/// The guards of one model exclude each other, so a run's variant does not depend on earlier runs.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    /// The inputs that the open dims of `facts` are read from.
    pub inputs: Vec<(String, Type)>,
    pub facts: Vec<Requirement>,
    /// Inputs whose values decide shapes.
    pub values: Tensors,
    /// Inputs whose defaults are in use.
    pub absent: BTreeSet<String>,
}

impl Guard {
    /// It reads each open dim from the first of `inputs` that has it, as a signature does.
    pub fn of_facts(inputs: &[(String, Type)], facts: Vec<Requirement>) -> Self {
        let sides = facts.iter().flat_map(|fact| [&fact.left, &fact.right]);
        let mut wanted: BTreeSet<_> = sides.flat_map(Dim::symbols).collect();
        let gives_one = |(_, ty): &&(String, Type)| {
            ty.shape.iter().filter_map(Dim::as_symbol).filter(|it| wanted.remove(*it)).count() > 0
        };
        let inputs = inputs.iter().filter(gives_one).cloned().collect();
        Self { inputs, facts, ..Self::default() }
    }

    /// The runs that pass this and the facts of `other`.
    pub fn with_facts_of(mut self, other: Self) -> Self {
        self.inputs.extend(other.inputs);
        self.facts.extend(other.facts);
        self
    }

    /// Whether no valid run could fail it.
    pub fn is_trivial(&self) -> bool {
        self.facts.is_empty() && self.values.is_empty() && self.absent.is_empty()
    }

    pub fn holds(&self, run: &Given) -> Result<bool> {
        if run.keys().any(|name| self.absent.contains(name)) {
            return Ok(false);
        }
        let mut bindings = Bindings::new();
        for (name, ty) in &self.inputs {
            let Some(tensor) = run.get(name) else { return Ok(false) };
            ty.bind(tensor.dtype_and_shape().1, &mut bindings);
        }
        for (name, wanted) in &self.values {
            if run.get(name).map(|it| it.read()).transpose()?.as_ref() != Some(wanted) {
                return Ok(false);
            }
        }
        Ok(self.facts.iter().all(|fact| fact.holds(&bindings)))
    }
}
