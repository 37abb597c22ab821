//! What a model was read from, and its programs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use gradfuse::{Bindings, Error, Model, Options, Program, Result, Tensors, on_own_threads};
use gradfuse_ir::{SEED_INPUT, ensure, invalid};

use crate::types::{Declared, declared};

/// Its locks may be taken only in detached work.
pub enum Loaded {
    /// It compiles at the first run, since many are only derived from or saved.
    Graph(Box<Model>, Mutex<Option<Arc<Program>>>),
    Saved(PathBuf, Arc<Program>),
}

impl From<Model> for Loaded {
    fn from(model: Model) -> Self {
        Self::Graph(model.into(), Mutex::default())
    }
}

impl Loaded {
    pub fn open(
        path: &Path,
        constants: Tensors,
        dims: Bindings,
        options: &Options,
    ) -> Result<Self> {
        if gradfuse::is_program(path) {
            let is_plain = constants.is_empty() && dims.is_empty();
            ensure!(is_plain, "{}: a compiled program takes no constants or dims", path.display());
            ensure!(
                !options.tf32,
                "{}: it is compiled already; give tf32= to the model that saves it",
                path.display()
            );
            return Ok(Self::Saved(path.into(), Program::load(path, options)?.into()));
        }
        Ok(Model::load_fixing(path, &constants, &dims)?.with_tf32(options.tf32).into())
    }

    pub fn graph(&self) -> Result<&Model> {
        match self {
            Self::Graph(model, _) => model.general().map(|_| &**model).map_err(|error| {
                invalid!("{error}; in Python, give it to `load` as constants= or dims=")
            }),
            Self::Saved(path, _) => Err(Error::Unsupported(format!(
                "{}: a compiled program holds no graph, so it can only be run; \
                 load the model that it was compiled from",
                path.display()
            ))),
        }
    }

    pub fn inputs(&self) -> Declared {
        match self {
            Self::Graph(model, _) => {
                let graph = model.graph();
                declared(graph.inputs().map(|(name, value)| (name, graph.ty(value))))
            }
            Self::Saved(_, program) => declared(program.inputs()),
        }
    }

    pub fn outputs(&self) -> Result<Declared> {
        if let Self::Saved(_, program) = self {
            return Ok(declared(program.outputs()));
        }
        let graph = self.graph()?.graph();
        Ok(declared(graph.outputs().map(|(name, value)| (name, graph.ty(value)))))
    }

    /// The inputs that a run need not give.
    pub fn optional_inputs(&self) -> Vec<&str> {
        let fixed: Vec<_> = match self {
            Self::Graph(model, _) => {
                model.fixed_inputs().chain(model.defaults().keys().map(String::as_str)).collect()
            }
            Self::Saved(_, program) => program.fixed_inputs().collect(),
        };
        [fixed, vec![SEED_INPUT]].concat()
    }

    /// Puts outputs in the model's order.
    pub fn in_order<T>(&self, mut outputs: BTreeMap<String, T>) -> impl Iterator<Item = (&str, T)> {
        let names = match self {
            Self::Graph(model, _) => model.output_names(),
            Self::Saved(_, program) => program.outputs().map(|(name, _)| name).collect(),
        };
        names.into_iter().filter_map(move |name| Some((name, outputs.remove(name)?)))
    }

    pub fn program(&self, options: &Options) -> Result<Arc<Program>> {
        match self {
            Self::Graph(model, compiled) => {
                let mut compiled = compiled.lock().unwrap_or_else(PoisonError::into_inner);
                let program = match compiled.take() {
                    Some(program) => program,
                    None => on_own_threads(|| model.compile_lazily(options))?.into(),
                };
                Ok(Arc::clone(compiled.insert(program)))
            }
            Self::Saved(_, program) => Ok(Arc::clone(program)),
        }
    }
}
