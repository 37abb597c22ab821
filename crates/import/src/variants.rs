//! Makes a graph of a file: its inputs, its nodes and its outputs.
//!
//! The nodes may be read several times. The first reading leaves lengths and branches that depend on
//! inputs to each run. If that fails, the next *specialises*: it makes constants of those inputs. A
//! caller that offers their values gets the other order. With no run at hand, each of the two also
//! tries other answers to the branches on open dims.

use std::cell::RefCell;
use std::collections::BTreeSet;

use gradfuse_ir::{
    Bindings, Builder, Dim, Error, Given, Graph, Guard, Requirement, Result, Signature, Tensors,
    Type, given, invalid,
};
use itertools::chain;

use crate::decisions::{Decisions, Sizes};
use crate::fold::{Folder, fitting_value};
use crate::{Context, Declared, ModelFile};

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
    /// The weights that a run could replace.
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

/// A file, with what holds in each attempt to read it.
struct Reading<'r, F: ?Sized> {
    file: &'r F,
    fixed: &'r Fixed,
    /// Those that a run must give.
    inputs: Vec<Declared<'r>>,
    /// The inputs that are constants from the start, beside the fixed ones.
    values: Tensors,
    run: &'r Given<'r>,
    problems: Option<&'r RefCell<Vec<Error>>>,
}

pub(crate) fn general(
    file: &(impl ModelFile + ?Sized),
    fixed: &Fixed,
    offered: &Tensors,
) -> Result<Imported> {
    let declared = file.declared_inputs();
    for (name, value) in &fixed.values {
        let input = declared.iter().find(|it| it.0 == name);
        let (_, ty) = input.ok_or_else(|| invalid!("the model has no input `{name}`"))?;
        fitting_value(name, &ty.clone()?, value)?;
    }
    let (run, mut values) = (&given(offered), Tensors::new());
    let inputs = inputs_of_run(file, fixed, &Given::new());
    for (name, ty) in inputs_of_run(file, fixed, run) {
        if inputs.iter().all(|it| it.0 != name) {
            values.insert(name.into(), fitting_value(name, &ty?, run[name])?);
        }
    }
    let reading = Reading { file, fixed, inputs, values, run, problems: None };
    let found = if offered.is_empty() {
        let open = reading.search(false);
        if open.result.is_err() && open.leaves_to_run { reading.search(true) } else { open }
    } else {
        let special = reading.search(true);
        let open = special.result.is_err().then(|| reading.search(false));
        open.filter(|it| it.result.is_ok()).unwrap_or(special)
    };
    match found.result {
        Err(error) if found.lacks_run || found.branches > 0 => reading.stub(found.values, error),
        result => result,
    }
}

pub(crate) fn for_run(
    file: &(impl ModelFile + ?Sized),
    fixed: &Fixed,
    run: &Given,
) -> Result<Imported> {
    let inputs = inputs_of_run(file, fixed, run);
    let typed = inputs.iter().map(|(name, ty)| Ok(((*name).to_owned(), ty.clone()?)));
    let declared = Signature { inputs: typed.collect::<Result<_>>()?, ..Signature::default() };
    let sizes = Sizes::Run(declared.bind(run)?);
    let reading = Reading { file, fixed, inputs, values: Tensors::new(), run, problems: None };
    let open = reading.attempt(false, sizes.clone());
    if open.result.is_ok() || !open.leaves_to_run {
        return open.result;
    }
    // Branches of two ranks, say, need the values of the inputs after all.
    let mut special = reading.attempt(true, sizes).result?;
    special.guard.facts.extend(open.facts);
    Ok(special)
}

/// The error of each input and each node that fails by its own fault, for the likeliest sizes.
pub(crate) fn survey(file: &(impl ModelFile + ?Sized)) -> Vec<Error> {
    let (fixed, run, problems) = (&Fixed::default(), &Given::new(), RefCell::default());
    let (inputs, values) = (inputs_of_run(file, fixed, run), Tensors::new());
    let reading = Reading { file, fixed, inputs, values, run, problems: Some(&problems) };
    let attempt = reading.attempt(false, Sizes::Usual { flipped: Vec::new() });
    chain(problems.take(), attempt.result.err()).collect()
}

/// The inputs that are not fixed and have no default, and those whose default `run` replaces.
pub(crate) fn inputs_of_run<'f>(
    file: &'f (impl ModelFile + ?Sized),
    fixed: &Fixed,
    run: &Given,
) -> Vec<Declared<'f>> {
    let optional = file.optional_inputs();
    let is_required = |name: &str| !optional.contains(name) || run.contains_key(name);
    let bound = |dim: &Dim| {
        let length = dim.as_symbol().and_then(|name| fixed.dims.get(name));
        length.map_or(dim.clone(), |&length| length.into())
    };
    let inputs = file.declared_inputs().into_iter();
    inputs
        .filter(|(name, _)| !fixed.values.contains_key(*name) && is_required(name))
        .map(|(name, ty)| (name, ty.map(|ty| Type::new(ty.dtype, ty.shape.iter().map(bound)))))
        .collect()
}

impl<F: ModelFile + ?Sized> Reading<'_, F> {
    /// Tries the usual path through the branches, and then others.
    fn search(&self, specialises: bool) -> Attempt {
        let attempt = |flipped| self.attempt(specialises, Sizes::Usual { flipped });
        let usual = attempt(Vec::new());
        let tries_others = usual.result.is_err() && !usual.lacks_run;
        tries_others.then(|| other_path(usual.branches, attempt)).flatten().unwrap_or(usual)
    }

    fn attempt(&self, specialises: bool, sizes: Sizes) -> Attempt {
        let axes = self.inputs.iter().flat_map(|(_, ty)| ty).flat_map(|ty| &ty.shape);
        let open: BTreeSet<_> = axes.flat_map(Dim::symbols).collect();
        // Inputs are declared first, but only the nodes tell which of them must be fixed.
        let (mut values, defaults) = (self.values.clone(), self.defaults(&self.values));
        loop {
            let (builder, decisions) =
                (Builder::new(), Decisions::new(sizes.clone(), open.clone()));
            let context = Context {
                builder: &builder,
                folder: Folder::new(self.run),
                decisions: &decisions,
                specialises,
                leaves_to_run: false.into(),
                problems: self.problems,
            };
            let constants = chain!(&self.fixed.values, &values, &defaults);
            let constants = constants.map(|(name, tensor)| (name.clone(), tensor.clone()));
            let built = self.build(&context, &constants.collect());
            let lacks_run = context.folder.lacks_value.get() || decisions.needs_run.get();
            let leaves_to_run = context.leaves_to_run.get();
            let more = context.folder.into_fixed_inputs();
            if !more.is_empty() && self.problems.is_none() {
                values.extend(more);
                continue;
            }
            let (facts, branches) = (decisions.facts.take(), decisions.branches.get());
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
            return Attempt { result, values, facts, branches, lacks_run, leaves_to_run };
        }
    }

    fn build(&self, context: &Context, constants: &Tensors) -> Result<()> {
        let unsupported = self.file.op_counts().unsupported_ops();
        if !unsupported.is_empty() && !context.is_survey() {
            return Err(Error::Unsupported(format!("unsupported ops: {}", unsupported.join(", "))));
        }
        let mut inputs = Vec::new();
        for (name, ty) in self.inputs.iter().filter(|it| !constants.contains_key(it.0)) {
            let input = ty.clone().map(|ty| context.builder.input(name, ty));
            let input = context.builder.take_status().and(input);
            context.survive(&format_args!("input `{name}`"), input.clone().map(drop))?;
            inputs.push((*name, input.ok()));
        }
        self.file.build(context, &inputs, constants)
    }

    /// The graph of the inputs alone, for a file that failed for want of a run.
    fn stub(&self, values: Tensors, error: Error) -> Result<Imported> {
        let (builder, defaults) = (Builder::new(), self.defaults(&values));
        for (name, ty) in self.inputs.iter().filter(|it| !values.contains_key(it.0)) {
            builder.input(name, ty.clone()?);
        }
        let guard = Guard { values, ..Guard::default() };
        Ok(Imported { graph: builder.finish()?, guard, defaults, awaits_run: Some(error) })
    }

    /// Those that nothing has replaced.
    fn defaults(&self, values: &Tensors) -> Tensors {
        let mut open = self.file.optional_inputs();
        let constants = chain(self.fixed.values.keys(), values.keys()).map(String::as_str);
        for name in chain(constants, self.inputs.iter().map(|it| it.0)) {
            open.remove(name);
        }
        self.file.defaults(&open)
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
