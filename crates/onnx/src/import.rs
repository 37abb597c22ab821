//! Makes a graph of a file: its inputs, its nodes and its outputs.
//!
//! The nodes may be read several times. The first reading leaves lengths and branches that depend on
//! inputs to each run. If that fails, the next *specialises*: it makes constants of those inputs. A
//! caller that offers their values gets the other order. With no run at hand, each of the two also
//! tries other answers to the branches on open dims.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use gradfuse_ir::{
    Bindings, Builder, Dim, Error, Given, Graph, Guard, Requirement, Result, Signature, Tensors,
    ensure, given,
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
    facts: Vec<Requirement>,
    branches: usize,
    /// Whether it needed a value or a size that only a run has.
    lacks_run: bool,
    /// Whether it left a length or a branch to each run.
    leaves_to_run: bool,
}

/// How the nodes are read.
#[derive(Clone, Copy)]
struct Reading<'r> {
    fixed: &'r Fixed,
    inputs: &'r [Declared<'r>],
    run: &'r Given<'r>,
    /// See [`Context`].
    specialises: bool,
    problems: Option<&'r RefCell<Vec<Error>>>,
}

impl Onnx {
    /// Like [`Self::import_general`], but it is an error if there is no such graph.
    pub fn import(&self, offered: &Tensors) -> Result<Imported> {
        let mut imported = self.import_general(&Fixed::default(), offered)?;
        imported.awaits_run.take().map_or(Ok(imported), Err)
    }

    /// The variant for the likeliest sizes. An input that has a default, or whose value decides a
    /// shape, takes its value from `offered`. Without one there, its lengths are computed in each run.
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
        let reading =
            Reading { fixed, inputs: &inputs, run: &run, specialises: false, problems: None };
        let search = |specialises| {
            let reading = Reading { specialises, ..reading };
            let attempt = |flipped| self.attempt(reading, &values, Sizes::Usual { flipped });
            let usual = attempt(Vec::new());
            let tries_others = usual.result.is_err() && !usual.lacks_run;
            tries_others.then(|| other_path(usual.branches, attempt)).flatten().unwrap_or(usual)
        };
        let mut found = search(!offered.is_empty());
        if found.result.is_err() && (found.leaves_to_run || !offered.is_empty()) {
            let other = search(offered.is_empty());
            found = if other.result.is_ok() || offered.is_empty() { other } else { found };
        }
        let Attempt { result, values, branches, lacks_run, .. } = found;
        let Err(error) = result else { return result };
        if !lacks_run && branches == 0 {
            return Err(error);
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
        let reading = Reading { fixed, inputs: &inputs, run, specialises: false, problems: None };
        let first = self.attempt(reading, &Tensors::new(), sizes.clone());
        if first.result.is_ok() || !first.leaves_to_run {
            return first.result;
        }
        // Branches of two ranks, say, need the values of the inputs after all.
        let second = self.attempt(Reading { specialises: true, ..reading }, &Tensors::new(), sizes);
        let mut imported = second.result?;
        imported.guard.facts.extend(first.facts);
        Ok(imported)
    }

    /// The error of each input and each node that fails by its own fault, for the likeliest sizes.
    pub(crate) fn survey(&self) -> Vec<Error> {
        let (fixed, run, problems) = (&Fixed::default(), &Given::new(), RefCell::default());
        let inputs = &self.inputs_of_run(fixed, run);
        let reading = Reading { fixed, inputs, run, specialises: false, problems: Some(&problems) };
        let attempt = self.attempt(reading, &Tensors::new(), Sizes::Usual { flipped: Vec::new() });
        chain(problems.take(), attempt.result.err()).collect()
    }

    /// The names of the outputs, which all variants share.
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.graph.output.iter().map(|output| &*output.name)
    }

    fn attempt(&self, reading: Reading, values: &Tensors, sizes: Sizes) -> Attempt {
        let Reading { fixed, inputs, run, specialises, problems } = reading;
        let axes = inputs.iter().flat_map(|(_, ty)| ty).flat_map(|ty| &ty.shape);
        let open: BTreeSet<_> = axes.flat_map(Dim::symbols).collect();
        // Inputs are declared first, but only the nodes tell which of them must be fixed.
        let mut values = values.clone();
        let defaults = self.defaults(fixed, &values, inputs);
        loop {
            let (builder, decisions) =
                (Builder::new(), Decisions::new(sizes.clone(), open.clone()));
            let context = Context {
                builder: &builder,
                folder: Folder::new(run),
                decisions: &decisions,
                tensors: &self.tensors,
                functions: &self.functions,
                taken_names: RefCell::new(self.names().into_iter().map(|it| (it, None)).collect()),
                specialises,
                leaves_to_run: false.into(),
                problems,
            };
            let constants = chain!(&fixed.values, &values, &defaults);
            let constants = constants.map(|(name, tensor)| (name.clone(), tensor.clone()));
            let built = self.build(&context, inputs, &constants.collect());
            let lacks_run = context.folder.lacks_value.get() || decisions.needs_run.get();
            let leaves_to_run = context.leaves_to_run.get();
            let more = context.folder.into_fixed_inputs();
            if !more.is_empty() && problems.is_none() {
                values.extend(more);
                continue;
            }
            let facts = decisions.facts.take();
            let result = built.and(builder.finish()).map(|graph| {
                let typed = graph.inputs().map(|(name, it)| (name.into(), graph.ty(it).clone()));
                let guard = Guard {
                    inputs: typed.collect(),
                    facts: facts.clone(),
                    values: values.clone(),
                    absent: defaults.keys().cloned().collect(),
                };
                Imported { graph, guard, defaults, awaits_run: None }
            });
            return Attempt {
                result,
                values,
                facts,
                branches: decisions.branches.get(),
                lacks_run,
                leaves_to_run,
            };
        }
    }

    fn build(&self, context: &Context, inputs: &[Declared], constants: &Tensors) -> Result<()> {
        let unsupported = self.op_counts.unsupported_ops();
        if !unsupported.is_empty() && context.problems.is_none() {
            return Err(Error::Unsupported(format!("unsupported ops: {}", unsupported.join(", "))));
        }
        let builder = context.builder;
        let mut scope = Scope::new(context, &self.opsets);
        let replaced = chain(constants.keys().map(String::as_str), inputs.iter().map(|it| it.0));
        scope.define_initializers(&self.graph, &replaced.collect())?;
        for (name, tensor) in constants {
            scope.define_weight(name, Ok(tensor.clone()))?;
        }
        let mut lost = HashSet::new();
        for (name, ty) in inputs.iter().filter(|it| !constants.contains_key(it.0)) {
            let input = ty.clone().map(|ty| builder.input(name, ty));
            let input = builder.take_status().and(input);
            match (
                input.map_err(|error| error.context(format!("input `{name}`"))),
                context.problems,
            ) {
                (Err(error), Some(problems)) => {
                    problems.borrow_mut().push(error);
                    lost.insert((*name).to_owned());
                }
                (input, _) => scope.define_value(name, input?)?,
            }
        }
        if let Some(problems) = context.problems {
            return scope.survey_nodes(&self.graph.node, lost, problems);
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
fn other_path(mut branches: usize, attempt: impl Fn(Vec<bool>) -> Attempt) -> Option<Attempt> {
    let mut flipped = Vec::new();
    for _ in 1..MAX_PATHS {
        flipped.resize(branches, false);
        let last = flipped.iter().rposition(|&is_flipped| !is_flipped)?;
        flipped.splice(last.., [true]);
        match attempt(flipped.clone()) {
            found @ Attempt { result: Ok(_), .. } => return Some(found),
            failed => branches = failed.branches,
        }
    }
    None
}
