//! The types that a file declares.

use std::collections::HashSet;

use gradfuse_ir::{Dim, Error, Result, Type};

use crate::proto::{Dimension, ValueInfoProto};
use crate::tensor;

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
    pub(crate) fn ty(&self, symbols: &mut HashSet<String>) -> Result<Type> {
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
