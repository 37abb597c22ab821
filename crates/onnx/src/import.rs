//! Makes a graph of a file: its inputs, its nodes and its outputs.

use std::collections::{BTreeSet, HashSet};

use gradfuse_ir::{Builder, Dim, Error, Graph, Result, Tensors, Type, ensure};

use crate::fold::Folder;
use crate::proto::{Dimension, ValueInfoProto};
use crate::scope::{Context, Scope};
use crate::tensor::TensorReader;
use crate::{Onnx, tensor};

pub struct Imported {
    pub graph: Graph,
    /// The file's inputs that became constants, since their values decide shapes.
    pub fixed_inputs: BTreeSet<String>,
}

impl Onnx {
    /// Builds the graph. An input whose value decides a shape takes that value from `values`.
    pub fn import(&self, values: &Tensors) -> Result<Imported> {
        self.import_noting(values, &mut None)
    }

    /// The input for want of whose value [`Self::import`] fails, if that is why.
    pub fn missing_value(&self, values: &Tensors) -> Option<String> {
        let mut missed = None;
        self.import_noting(values, &mut missed).err().and(missed)
    }

    fn import_noting(&self, values: &Tensors, missed: &mut Option<String>) -> Result<Imported> {
        let unsupported = self.census.unsupported_ops();
        if !unsupported.is_empty() {
            return Err(Error::Unsupported(format!("unsupported ops: {}", unsupported.join(", "))));
        }
        // Inputs are declared first, but only the nodes tell which of them must be fixed.
        let (tensors, mut fixed_inputs) = (TensorReader::new(&self.path), BTreeSet::new());
        loop {
            let builder = Builder::new();
            let (folder, functions) = (Folder::new(values), &self.functions);
            let context = Context { builder: &builder, folder, tensors: &tensors, functions };
            let built = self.build(&context, values, &fixed_inputs);
            *missed = context.folder.missed_input.take();
            let more = context.folder.into_fixed_inputs();
            if more.is_empty() {
                return built.and(builder.finish()).map(|graph| Imported { graph, fixed_inputs });
            }
            fixed_inputs.extend(more);
        }
    }

    fn build(&self, context: &Context, values: &Tensors, fixed: &BTreeSet<String>) -> Result<()> {
        let builder = context.builder;
        let mut scope = Scope::new(context, &self.opsets);
        scope.define_initializers(&self.graph)?;
        for (name, ty) in self.inputs() {
            if fixed.contains(name) {
                scope.define_weight(name, Ok(values[name].clone()))?;
                continue;
            }
            let input = ty.map(|ty| builder.input(name, ty));
            let input = builder.status().and(input);
            scope.define_value(name, input.map_err(|e| e.context(format!("input `{name}`")))?)?;
        }
        scope.add_nodes(&self.graph.node)?;
        ensure!(!self.graph.output.is_empty(), "the model has no outputs");
        for ValueInfoProto { name, .. } in &self.graph.output {
            let value = scope.tracer(name);
            builder.output(name, value.map_err(|error| error.context("among the outputs"))?);
        }
        // A weight that no node mentions still has a gradient, of zero.
        let used: HashSet<_> = self.graph.node.iter().flat_map(|node| &node.input).collect();
        for unused in self.graph.initializer.iter().filter(|each| !used.contains(&each.name)) {
            scope.tracer(&unused.name).ok();
        }
        Ok(())
    }

    /// The inputs that are not also initializers.
    pub(crate) fn inputs(&self) -> Vec<(&str, Result<Type>)> {
        let weights: HashSet<_> = self.graph.initializer.iter().map(|each| &each.name).collect();
        let inputs = self.graph.input.iter().filter(|input| !weights.contains(&input.name));
        let shapes = inputs.clone().filter_map(|input| input.dims().ok());
        let mut symbols = shapes.flatten().filter_map(|dim| dim.dim_param.clone()).collect();
        inputs.map(|input| (&*input.name, input.ty(&mut symbols))).collect()
    }
}

impl ValueInfoProto {
    fn tensor_type(&self) -> Result<&crate::proto::TensorTypeProto> {
        let tensor = self.r#type.as_ref().and_then(|ty| ty.tensor_type.as_ref());
        tensor.ok_or_else(|| Error::Unsupported("it is not declared as a tensor".into()))
    }

    fn dims(&self) -> Result<&[Dimension]> {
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
