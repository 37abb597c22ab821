//! The inputs that a file declares: their types, and their defaults.

use std::collections::{BTreeSet, HashSet};

use gradfuse_ir::{Dim, Error, Given, Result, Tensors, Type, invalid};
use itertools::{Itertools, chain};

use crate::proto::{Dimension, ValueInfoProto};
use crate::{Fixed, Onnx, tensor};

/// A type that cannot be read is an error only where it is needed.
pub(crate) type Declared<'m> = (&'m str, Result<Type>);

impl Onnx {
    /// The inputs that have no default, and those whose default `run` replaces.
    pub(crate) fn inputs_of_run(&self, fixed: &Fixed, run: &Given) -> Vec<Declared<'_>> {
        let weights: HashSet<_> = self.graph.initializer.iter().map(|each| &*each.name).collect();
        let is_required = |name: &str| !weights.contains(name) || run.contains_key(name);
        self.unfixed_inputs(fixed).filter(|(name, _)| is_required(name)).collect()
    }

    /// The type of any input, be it fixed or one with a default.
    pub fn input_type(&self, name: &str) -> Result<Type> {
        let declared = self.unfixed_inputs(&Fixed::default()).find(|it| it.0 == name);
        declared.ok_or_else(|| invalid!("the model has no input `{name}`"))?.1
    }

    fn unfixed_inputs(&self, fixed: &Fixed) -> impl Iterator<Item = Declared<'_>> {
        let shapes = self.graph.input.iter().filter_map(|input| input.dims().ok());
        let mut symbols = shapes.flatten().filter_map(|dim| dim.dim_param.clone()).collect();
        let bound = |dim: &Dim| {
            let length = dim.as_symbol().and_then(|name| fixed.dims.get(name));
            length.map_or(dim.clone(), |&length| length.into())
        };
        let typed = self.graph.input.iter().map(|input| {
            let ty = input.ty(&mut symbols);
            (&*input.name, ty.map(|ty| Type::new(ty.dtype, ty.shape.iter().map(bound))))
        });
        typed.filter(|(name, _)| !fixed.values.contains_key(*name)).collect_vec().into_iter()
    }

    /// The initializers that are also inputs, and that nothing has replaced.
    pub(crate) fn defaults(
        &self,
        fixed: &Fixed,
        values: &Tensors,
        required: &[Declared],
    ) -> Tensors {
        let mut open: BTreeSet<_> = self.unfixed_inputs(fixed).map(|(name, _)| name).collect();
        for name in chain(values.keys().map(String::as_str), required.iter().map(|it| it.0)) {
            open.remove(name);
        }
        let defaults = self.graph.initializer.iter().filter(|each| open.contains(&*each.name));
        defaults
            .filter_map(|each| Some((each.name.clone(), self.tensors.read(each).ok()?)))
            .collect()
    }
}

impl ValueInfoProto {
    fn tensor_type(&self) -> Result<&crate::proto::TensorTypeProto> {
        let tensor = self.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref());
        tensor.ok_or_else(|| Error::Unsupported("it is not declared as a tensor".into()))
    }

    pub(crate) fn dims(&self) -> Result<&[Dimension]> {
        let shape = self.tensor_type()?.shape.as_ref().map(|shape| &shape.dim[..]);
        shape.ok_or_else(|| Error::Unsupported("its rank is not declared".into()))
    }

    /// An open dim with no name gets one that is not yet among `symbols`.
    fn ty(&self, symbols: &mut HashSet<String>) -> Result<Type> {
        let dim = |(axis, dim): (usize, &Dimension)| match (dim.dim_value, dim.dim_param()) {
            (Some(length @ 0..), _) => Dim::from(length),
            (_, "" | "?" | "-1") => {
                let mut fresh = format!("{}_{axis}", self.name);
                while !symbols.insert(fresh.clone()) {
                    fresh.push('_');
                }
                Dim::symbol(&fresh)
            }
            (_, name) => Dim::symbol(name),
        };
        let dtype = tensor::dtype(self.tensor_type()?.elem_type.into())?;
        Ok(Type::new(dtype, self.dims()?.iter().enumerate().map(dim)))
    }
}
