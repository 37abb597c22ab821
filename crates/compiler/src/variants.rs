//! The variants of an imported model, for runs whose inputs change what the file means.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gradfuse_import::{Fixed, Imported, ModelFile};
use gradfuse_ir::{
    Bindings, Builder, Error, Given, Graph, Guard, Result, Signature, Tensors, given,
};
use itertools::{Itertools, chain};

use crate::Model;
use crate::files::naming;
use crate::model::names;

/// How a model was made, so that it can be made again for other facts about its inputs.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    file: Arc<File>,
    fixed: Fixed,
    transforms: Vec<Transform>,
    /// Those that the transforms name. A variant that takes another branch may lack one.
    named_weights: Tensors,
    /// The runs that the model's own graph is for, or why it has none.
    pub guard: Result<Guard>,
}

struct File {
    path: PathBuf,
    contents: Arc<dyn ModelFile>,
}

/// Its names are exact, so that each variant has the same inputs and outputs.
#[derive(Clone, Debug)]
pub(crate) enum Transform {
    Grad { of: String, wrt: Vec<String>, prefix: String },
    Pullback { of: Vec<String>, wrt: Vec<String> },
    WeightsAsInputs(Vec<String>),
}

impl Transform {
    fn names(&self) -> &[String] {
        let (Self::Grad { wrt: names, .. }
        | Self::Pullback { wrt: names, .. }
        | Self::WeightsAsInputs(names)) = self;
        names
    }

    fn apply(&self, graph: &Graph) -> Result<Graph> {
        match self {
            Self::Grad { of, wrt, prefix } => gradfuse_passes::gradient(graph, of, wrt, prefix),
            Self::Pullback { of, wrt } => gradfuse_passes::pullback(graph, &names(of), &names(wrt)),
            Self::WeightsAsInputs(weights) => {
                gradfuse_passes::weights_as_inputs(graph, &names(weights))
            }
        }
    }
}

impl Origin {
    pub fn open(
        path: &Path,
        contents: Arc<dyn ModelFile>,
        fixed: Fixed,
        offered: &Tensors,
    ) -> Result<Model> {
        let file = Arc::new(File { path: path.into(), contents });
        let (transforms, named_weights) = Default::default();
        Self { file, fixed, transforms, named_weights, guard: Ok(Guard::default()) }
            .general(offered)
    }

    /// Reads the file again, since a known length may pick another branch or make a shape exact.
    pub fn with_dims(&self, lengths: &Bindings, fixed_inputs: &Tensors) -> Result<Model> {
        let mut origin = self.clone();
        origin.fixed.dims.extend(lengths.clone());
        Ok(Model { fixed_inputs: fixed_inputs.clone(), ..origin.general(&Tensors::new())? })
    }

    fn general(mut self, offered: &Tensors) -> Result<Model> {
        let File { path, contents } = &*self.file;
        let Imported { graph, mut guard, defaults, awaits_run } =
            naming(path, || contents.import_general(&self.fixed, offered))?;
        self.fixed.values.append(&mut guard.values);
        let fixed_inputs = self.fixed.values.clone();
        self.guard = naming(path, || awaits_run.map_or(Ok(guard), Err));
        let model = match &self.guard {
            Err(error) if !self.transforms.is_empty() => return Err(error.clone()),
            _ => self.transformed(graph)?,
        };
        Ok(Model { fixed_inputs, defaults, origin: Some(self.into()), ..model })
    }

    fn transformed(&self, graph: Graph) -> Result<Model> {
        let graph = with_weights(graph, &self.named_weights)?;
        let graph = self.transforms.iter().try_fold(graph, |graph, it| it.apply(&graph));
        naming(&self.file.path, || Model::from_graph(graph?))
    }
}

impl Model {
    /// The variant that a run on these inputs takes, as a model with no other meanings.
    /// Its first class of size is that run's.
    pub fn for_inputs(&self, inputs: &Tensors) -> Result<Self> {
        Ok(self.variant(&given(inputs))?.1)
    }

    /// The same graph, which refuses a run that would need another variant.
    #[doc(hidden)]
    pub fn without_variants(&self) -> Result<Self> {
        self.with_graph(self.general()?.clone())
    }

    /// Like [`Self::graph`], but an error if only a run can tell the graph.
    #[doc(hidden)]
    pub fn general(&self) -> Result<&Graph> {
        self.origin.as_ref().map(|it| it.guard.as_ref()).transpose().map_err(Error::clone)?;
        Ok(self.graph())
    }

    /// They are the same for every variant.
    #[doc(hidden)]
    pub fn output_names(&self) -> Vec<&str> {
        match self.origin.as_ref().filter(|origin| origin.guard.is_err()) {
            Some(origin) => origin.file.contents.outputs(),
            None => self.graph().outputs().map(|(name, _)| name).collect(),
        }
    }

    /// `None` if its graph serves every valid run.
    pub(crate) fn origin_of_variants(&self) -> Option<&Origin> {
        self.origin.as_deref().filter(|origin| !origin.guard.as_ref().is_ok_and(Guard::is_trivial))
    }

    pub(crate) fn variant(&self, run: &Given) -> Result<(Guard, Self)> {
        let (guard, mut model) = self.meaning(run).map_err(|error| self.explained(run, error))?;
        // A run that is wrong anyway should not wait for a compilation.
        model.sizes.of_run = Some(Signature::of(model.graph())?.bind(run)?);
        Ok((guard, model))
    }

    /// A clip that is too short takes other turns through a file, and fails there for some other reason.
    fn explained(&self, run: &Given, error: Error) -> Error {
        let Ok(signature) = Signature::of(&self.graph) else { return error };
        let inputs = Signature { inputs: signature.inputs.clone(), ..Signature::default() };
        inputs.bind(run).map_or(error.clone(), |bindings| signature.explained(&bindings, error))
    }

    fn meaning(&self, run: &Given) -> Result<(Guard, Self)> {
        let Some(origin) = self.origin_of_variants() else {
            return Ok((Guard::default(), self.without_variants()?));
        };
        if let Ok(guard) = &origin.guard
            && guard.holds(run)?
        {
            return Ok((guard.clone(), self.without_variants()?));
        }
        let File { path, contents } = &*origin.file;
        let Imported { graph, guard, defaults, .. } =
            naming(path, || contents.import_for(&origin.fixed, run))?;
        let mut model = Self { defaults, ..origin.transformed(graph)? }.derived_from(self);
        model.fixed_inputs =
            self.fixed_inputs.clone().into_iter().chain(guard.values.clone()).collect();
        Ok((guard, model))
    }

    /// Applies it now, and to each variant later.
    pub(crate) fn transformed(&self, transform: Transform) -> Result<Self> {
        let mut model = self.with_graph(transform.apply(self.general()?)?)?;
        model.origin = self.origin.clone();
        if let Some(origin) = &mut model.origin {
            // What a run gives for these is meant for the transform's inputs, not the file's.
            if let (Transform::WeightsAsInputs(names), Ok(guard)) = (&transform, &mut origin.guard)
            {
                let taken = names.iter().filter_map(|name| model.defaults.remove_entry(name));
                origin.fixed.values.extend(taken);
                guard.absent.retain(|name| model.defaults.contains_key(name));
            }
            let names: HashSet<_> = transform.names().iter().map(String::as_str).collect();
            let named = self.graph.weights().filter(|(name, ..)| names.contains(name));
            origin.named_weights.extend(named.map(|(name, it, _)| (name.into(), it.clone())));
            origin.transforms.push(transform);
        }
        Ok(model)
    }
}

/// Adds, unused, those of `weights` whose names the graph lacks.
fn with_weights(graph: Graph, weights: &Tensors) -> Result<Graph> {
    let own = chain(graph.inputs().map(|it| it.0), graph.weights().map(|it| it.0));
    let own: HashSet<_> = own.collect();
    let missing = weights.iter().filter(|(name, _)| !own.contains(name.as_str())).collect_vec();
    if missing.is_empty() {
        return Ok(graph);
    }
    let builder = Builder::new();
    let outputs = builder.inline(&graph, &builder.inputs_of(&graph))?;
    graph.outputs().zip(outputs).for_each(|((name, _), value)| builder.output(name, value));
    graph.weights().for_each(|(name, tensor, _)| _ = builder.weight(name, tensor.clone()));
    missing.into_iter().for_each(|(name, tensor)| _ = builder.weight(name, tensor.clone()));
    builder.finish()
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}
