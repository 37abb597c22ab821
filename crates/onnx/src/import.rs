//! Makes a graph of a file: its inputs, its nodes and its outputs.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use gradfuse_import::{Context, Declared, Lost, ModelFile, OpCounts, Weight};
use gradfuse_ir::{Result, Tensors, Tracer, ensure};
use itertools::{Itertools, chain};

use crate::Onnx;
use crate::order::{captured_by, sorted};
use crate::scope::{Scope, Shared};

impl ModelFile for Onnx {
    fn declared_inputs(&self) -> Vec<Declared<'_>> {
        let shapes = self.graph.input.iter().filter_map(|input| input.dims().ok());
        let mut symbols = shapes.flatten().filter_map(|dim| dim.dim_param.clone()).collect();
        self.graph.input.iter().map(|input| (&*input.name, input.ty(&mut symbols))).collect()
    }

    fn optional_inputs(&self) -> BTreeSet<&str> {
        let weights: HashSet<_> = self.graph.initializer.iter().map(|each| &*each.name).collect();
        self.graph.input.iter().map(|it| &*it.name).filter(|it| weights.contains(it)).collect()
    }

    fn defaults(&self, inputs: &BTreeSet<&str>) -> Tensors {
        let defaults = self.graph.initializer.iter().filter(|each| inputs.contains(&*each.name));
        defaults
            .filter_map(|each| Some((each.name.clone(), self.tensors.read(each).ok()?)))
            .collect()
    }

    fn outputs(&self) -> Vec<&str> {
        self.graph.output.iter().map(|output| &*output.name).collect()
    }

    fn weights(&self) -> Vec<Weight> {
        let mut users: HashMap<String, Vec<_>> = HashMap::new();
        for node in &self.graph.node {
            let read = chain(node.input.clone(), captured_by(node).unwrap_or_default());
            read.unique().for_each(|name| users.entry(name).or_default().push(node.describe()));
        }
        let weights = self.stored_weights().into_iter().map(|(name, tensor)| Weight {
            name: name.into(),
            ty: tensor.map(|tensor| tensor.ty()),
            users: users.get(name).cloned().unwrap_or_default(),
        });
        weights.collect()
    }

    fn op_counts(&self) -> &OpCounts {
        &self.op_counts
    }

    fn build<'b>(
        &self,
        context: &Context<'_, 'b>,
        inputs: &[(&str, Option<Tracer<'b>>)],
        constants: &Tensors,
    ) -> Result<()> {
        let taken_names = RefCell::new(self.names().map(|it| (it.clone(), None)).collect());
        let shared = Shared { tensors: &self.tensors, functions: &self.functions, taken_names };
        let mut scope = Scope::new(context, &shared, &self.opsets);
        let replaced = chain(constants.keys().map(String::as_str), inputs.iter().map(|it| it.0));
        scope.define_initializers(&self.graph, &replaced.collect())?;
        for (name, tensor) in constants {
            scope.define_weight(name, Ok(tensor.clone()))?;
        }
        for (name, input) in inputs.iter().filter_map(|&(name, input)| Some((name, input?))) {
            scope.define_value(name, input)?;
        }
        if context.is_survey() {
            let mut lost = Lost::among(inputs);
            return sorted(&self.graph.node)?.into_iter().try_for_each(|node| {
                let captured = captured_by(node)?;
                let reads = chain(&node.input, &captured);
                lost.attempt(context, node, reads, &node.output, || scope.add_node(node))
            });
        }
        scope.add_nodes(&self.graph.node)?;
        ensure!(!self.graph.output.is_empty(), "the model has no outputs");
        for name in self.outputs() {
            let value = scope.tracer(name).map_err(|error| error.context("among the outputs"))?;
            context.builder.output(name, value);
        }
        // A weight that no node mentions still has a gradient, of zero.
        let used: HashSet<_> = self.graph.node.iter().flat_map(|node| &node.input).collect();
        for unused in self.graph.initializer.iter().filter(|each| !used.contains(&each.name)) {
            scope.tracer(&unused.name).ok();
        }
        Ok(())
    }
}

impl Onnx {
    /// Those of the main graph's inputs and weights.
    fn names(&self) -> impl Iterator<Item = &String> {
        let constants = self.graph.node.iter().filter(|node| node.is_constant());
        let inputs = self.graph.input.iter().map(|each| &each.name);
        let initializers = self.graph.initializer.iter().map(|each| &each.name);
        chain!(inputs, initializers, constants.flat_map(|node| &node.output))
    }
}
