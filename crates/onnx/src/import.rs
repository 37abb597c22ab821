//! Makes a graph of a file: its inputs, its nodes and its outputs.

use std::collections::HashSet;

use gradfuse_ir::{
    Bindings, Builder, Error, Given, Graph, Guard, Result, Signature, Tensors, ensure, given,
};
use itertools::chain;

use crate::Onnx;
use crate::decisions::{Decisions, Sizes};
use crate::fold::{Folder, fitting_value};
use crate::inputs::Declared;
use crate::scope::{Context, Scope};

/// How many ways through a file's branches are tried for one that type-checks.
const MAX_PATHS: usize = 32;

/// What a user has settled for every run.
#[derive(Clone, Debug, Default)]
pub struct Fixed {
    /// Inputs that are constants.
    pub values: Tensors,
    pub dims: Bindings,
}

/// One variant of a file.
pub struct Imported {
    pub graph: Graph,
    /// The runs that it is for. The inputs in its `values` have become constants.
    pub guard: Guard,
    /// The initializers that a run could replace.
    pub defaults: Tensors,
    /// Why the graph has only its inputs, if it takes a run to tell the rest.
    pub awaits_run: Option<Error>,
}

/// One reading of the nodes, and what it found out even if it failed.
struct Attempt {
    result: Result<Imported>,
    values: Tensors,
    branches: usize,
    /// Whether it needed a value or a size that only a run has.
    lacks_run: bool,
}

impl Onnx {
    /// Like [`Self::import_general`], but it is an error if there is no such graph.
    pub fn import(&self, offered: &Tensors) -> Result<Imported> {
        let mut imported = self.import_general(&Fixed::default(), offered)?;
        imported.awaits_run.take().map_or(Ok(imported), Err)
    }

    /// The variant for the likeliest sizes. An input that has a default, or whose value decides a
    /// shape, takes its value from `offered`.
    pub fn import_general(&self, fixed: &Fixed, offered: &Tensors) -> Result<Imported> {
        for (name, value) in &fixed.values {
            fitting_value(name, &self.input_type(name)?, value)?;
        }
        let (run, mut values) = (given(offered), Tensors::new());
        let inputs = self.inputs_of_run(fixed, &Given::new());
        for (name, ty) in self.inputs_of_run(fixed, &run) {
            if inputs.iter().all(|it| it.0 != name) {
                values.insert(name.into(), fitting_value(name, &ty?, run[name])?);
            }
        }
        let attempt =
            |flipped| self.attempt(fixed, &inputs, &run, &values, Sizes::Usual { flipped });
        let Attempt { result, values, branches, lacks_run } = attempt(Vec::new());
        let Err(error) = result else { return result };
        if !lacks_run {
            if branches == 0 {
                return Err(error);
            } else if let Some(imported) = other_path(branches, attempt) {
                return Ok(imported);
            }
        }
        let (builder, defaults) = (Builder::new(), self.defaults(fixed, &values, &inputs));
        for (name, ty) in inputs.iter().filter(|it| !values.contains_key(it.0)) {
            builder.input(name, ty.clone()?);
        }
        let guard = Guard { values, ..Guard::default() };
        Ok(Imported { graph: builder.finish()?, guard, defaults, awaits_run: Some(error) })
    }

    /// The variant whose guard `run` passes.
    pub fn import_for(&self, fixed: &Fixed, run: &Given) -> Result<Imported> {
        let inputs = self.inputs_of_run(fixed, run);
        let typed = inputs.iter().map(|(name, ty)| Ok(((*name).to_owned(), ty.clone()?)));
        let declared = Signature { inputs: typed.collect::<Result<_>>()?, ..Signature::default() };
        let sizes = Sizes::Run(declared.bind(run)?);
        self.attempt(fixed, &inputs, run, &Tensors::new(), sizes).result
    }

    /// The names of the outputs, which all variants share.
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.graph.output.iter().map(|output| &*output.name)
    }

    fn attempt(
        &self,
        fixed: &Fixed,
        inputs: &[Declared],
        run: &Given,
        values: &Tensors,
        sizes: Sizes,
    ) -> Attempt {
        // Inputs are declared first, but only the nodes tell which of them must be fixed.
        let mut values = values.clone();
        let defaults = self.defaults(fixed, &values, inputs);
        loop {
            let (builder, decisions) = (Builder::new(), Decisions::new(sizes.clone()));
            let context = Context {
                builder: &builder,
                folder: Folder::new(run),
                decisions: &decisions,
                tensors: &self.tensors,
                functions: &self.functions,
                taken_names: self.names().into(),
            };
            let constants = chain!(&fixed.values, &values, &defaults);
            let constants = constants.map(|(name, tensor)| (name.clone(), tensor.clone()));
            let built = self.build(&context, inputs, &constants.collect());
            let lacks_run = context.folder.lacks_value.get() || decisions.needs_run.get();
            let more = context.folder.into_fixed_inputs();
            if !more.is_empty() {
                values.extend(more);
                continue;
            }
            let result = built.and(builder.finish()).map(|graph| {
                let typed = graph.inputs().map(|(name, it)| (name.into(), graph.ty(it).clone()));
                let guard = Guard {
                    inputs: typed.collect(),
                    facts: decisions.facts.take(),
                    values: values.clone(),
                    absent: defaults.keys().cloned().collect(),
                };
                Imported { graph, guard, defaults, awaits_run: None }
            });
            return Attempt { result, values, branches: decisions.branches.get(), lacks_run };
        }
    }

    fn build(&self, context: &Context, inputs: &[Declared], constants: &Tensors) -> Result<()> {
        let unsupported = self.op_counts.unsupported_ops();
        if !unsupported.is_empty() {
            return Err(Error::Unsupported(format!("unsupported ops: {}", unsupported.join(", "))));
        }
        let builder = context.builder;
        let mut scope = Scope::new(context, &self.opsets);
        let replaced = chain(constants.keys().map(String::as_str), inputs.iter().map(|it| it.0));
        scope.define_initializers(&self.graph, &replaced.collect())?;
        for (name, tensor) in constants {
            scope.define_weight(name, Ok(tensor.clone()))?;
        }
        for (name, ty) in inputs.iter().filter(|it| !constants.contains_key(it.0)) {
            let input = ty.clone().map(|ty| builder.input(name, ty));
            let input = builder.status().and(input);
            scope.define_value(name, input.map_err(|e| e.context(format!("input `{name}`")))?)?;
        }
        scope.add_nodes(&self.graph.node)?;
        ensure!(!self.graph.output.is_empty(), "the model has no outputs");
        for name in self.outputs() {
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

    /// Those of the main graph's inputs and weights.
    fn names(&self) -> HashSet<String> {
        let constants = self.graph.node.iter().filter(|node| node.is_constant());
        let inputs = self.graph.input.iter().map(|each| &each.name);
        let initializers = self.graph.initializer.iter().map(|each| &each.name);
        chain!(inputs, initializers, constants.flat_map(|node| &node.output)).cloned().collect()
    }
}

/// Searches the tree of branches depth first, after the usual path has failed past so many of them.
fn other_path(mut branches: usize, attempt: impl Fn(Vec<bool>) -> Attempt) -> Option<Imported> {
    let mut flipped = Vec::new();
    for _ in 1..MAX_PATHS {
        flipped.resize(branches, false);
        let last = flipped.iter().rposition(|&is_flipped| !is_flipped)?;
        flipped.splice(last.., [true]);
        match attempt(flipped.clone()) {
            Attempt { result: Ok(imported), .. } => return Some(imported),
            failed => branches = failed.branches,
        }
    }
    None
}
