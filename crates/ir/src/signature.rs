//! What a graph takes and gives, and the check of real inputs against it.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::{Bindings, DType, Dim, Graph, Requirement, Result, Tensor, Type, ensure, invalid};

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
    pub requirements: Vec<Requirement>,
}

impl Signature {
    pub fn of(graph: &Graph) -> Result<Self> {
        let typed = |(name, value): (&str, _)| (name.to_owned(), graph.ty(value).clone());
        Ok(Self {
            inputs: graph.inputs().map(typed).collect(),
            outputs: graph.outputs().map(typed).collect(),
            requirements: graph.all_requirements()?,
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
            requirement.check(&bindings)?;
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
