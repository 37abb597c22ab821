//! What a graph takes and gives, and the check of real inputs against it.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{
    Bindings, DType, Dim, Error, Graph, Requirement, Result, Tensor, Type, ensure, invalid,
};

/// A length that is too short for no model.
const AMPLE: i64 = 1 << 20;

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

/// A tensor in any kind of memory.
pub trait Shaped {
    fn dtype_and_shape(&self) -> (DType, &[usize]);
}

impl Shaped for Tensor {
    fn dtype_and_shape(&self) -> (DType, &[usize]) {
        (self.dtype(), self.shape())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Signature {
    pub inputs: Vec<(String, Type)>,
    pub outputs: Vec<(String, Type)>,
    /// Those that need no computed dim.
    pub requirements: Vec<Requirement>,
}

impl Signature {
    pub fn of(graph: &Graph) -> Result<Self> {
        let typed = |(name, value): (&str, _)| (name.to_owned(), graph.ty(value).clone());
        let (mut requirements, computed) = (graph.all_requirements()?, graph.computed_dims());
        requirements.retain(|each| computed.is_empty() || each.symbols().is_disjoint(&computed));
        Ok(Self {
            inputs: graph.inputs().map(typed).collect(),
            outputs: graph.outputs().map(typed).collect(),
            requirements,
        })
    }

    /// Checks the inputs and reads the open dims from them. Other tensors are ignored.
    pub fn bind(&self, given: &BTreeMap<String, impl Shaped>) -> Result<Bindings> {
        let mut bindings = Bindings::new();
        for (name, ty) in &self.inputs {
            let tensor = given.get(name).ok_or_else(|| {
                let names = given.keys().map(|name| format!("`{name}`")).join(", ");
                invalid!("input `{name}` of type {ty} is missing; got [{names}]")
            })?;
            let (dtype, shape) = tensor.dtype_and_shape();
            let alike = dtype == ty.dtype && shape.len() == ty.rank();
            ensure!(alike, "input `{name}`: expected {ty}, got {dtype}{shape:?}");
            ty.bind(shape, &mut bindings);
        }
        for requirement in &self.requirements {
            requirement.check(&bindings).map_err(|error| self.explained(&bindings, error))?;
        }
        for (name, ty) in &self.inputs {
            let wanted = concrete_shape(&ty.shape, &bindings)?;
            let (dtype, shape) = given[name].dtype_and_shape();
            let is_open = ty.shape.iter().any(|dim| dim.as_constant().is_none());
            ensure!(
                wanted == shape,
                "input `{name}`: expected {ty}{}, got {dtype}{shape:?}",
                if is_open {
                    format!(", which is {wanted:?} for these inputs")
                } else {
                    String::new()
                }
            );
        }
        Ok(bindings)
    }

    /// Says first that an input is too short, if a greater length of one axis is all that is lacking.
    pub fn explained(&self, bindings: &Bindings, error: Error) -> Error {
        let axes = self.inputs.iter().flat_map(|(name, ty)| {
            ty.shape
                .iter()
                .enumerate()
                .rev()
                .filter_map(move |(axis, it)| Some((name, axis, it.as_symbol()?)))
        });
        for (name, axis, dim) in axes {
            let passes = |length| {
                let mut bindings = bindings.clone();
                bindings.insert(dim.clone(), length);
                self.requirements.iter().all(|requirement| requirement.holds(&bindings))
            };
            let Some(&given) = bindings.get(dim) else { continue };
            // A length that must be equal to something, or a multiple, fails one of these.
            if passes(given) || given >= AMPLE || !(AMPLE..AMPLE + 2).all(passes) {
                continue;
            }
            let (mut low, mut high) = (given, AMPLE);
            while high - low > 1 {
                let middle = low.midpoint(high);
                if passes(middle) { high = middle } else { low = middle }
            }
            let needs = format!("axis {axis} has length {given}, and needs at least {high}");
            return invalid!("input `{name}` is too short for the model: {needs} ({error})");
        }
        error
    }
}

impl Type {
    /// Reads from `shape` the open dims that have no value yet.
    pub(crate) fn bind(&self, shape: &[usize], bindings: &mut Bindings) {
        for (dim, &length) in self.shape.iter().zip(shape) {
            if let Some(symbol) = dim.as_symbol() {
                bindings.entry(symbol.clone()).or_insert(length as i64);
            }
        }
    }
}

/// The lengths of a shape in one run.
pub fn concrete_shape(shape: &[Dim], bindings: &Bindings) -> Result<Vec<usize>> {
    let length = |dim: &Dim| {
        let value = dim.evaluate(bindings).and_then(|value| usize::try_from(value).ok());
        value.ok_or_else(|| invalid!("the dim {dim} is negative or overflows for {bindings:?}"))
    };
    shape.iter().map(length).collect()
}
