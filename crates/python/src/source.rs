//! What a model was read from, and its programs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use gradfuse::{Bindings, Error, Model, Options, Program, Result, Tensors};
use gradfuse_ir::{ensure, invalid};

use crate::detached::on_own_threads;
use crate::template::{Template, Variants};
use crate::types::{Declared, declared};

/// Its locks may be taken only in detached work.
pub enum Source {
    /// It compiles at the first run, since many are only derived from or saved.
    Graph(Model, Mutex<Option<Arc<Program>>>),
    Template(Box<Template>, Variants),
    Saved(PathBuf, Arc<Program>),
}

impl From<Model> for Source {
    fn from(model: Model) -> Self {
        Self::Graph(model, Mutex::default())
    }
}

impl Source {
    pub fn open(
        path: &Path,
        constants: Tensors,
        dims: Bindings,
        options: &Options,
    ) -> Result<Self> {
        if gradfuse::is_program(path) {
            let is_plain = constants.is_empty() && dims.is_empty();
            ensure!(is_plain, "{}: a compiled program takes no constants or dims", path.display());
            return Ok(Self::Saved(path.into(), Program::load(path, options)?.into()));
        }
        let model = match Model::load_with(path, &constants) {
            Ok(model) => model,
            Err(error) => {
                let template = Template::open(path, constants, dims).ok_or(error)??;
                return Ok(Self::Template(template.into(), Variants::default()));
            }
        };
        match constants.keys().find(|name| model.fixed_inputs().all(|fixed| fixed != *name)) {
            Some(name) => {
                Err(invalid!("constant `{name}` is no input whose value decides a shape"))
            }
            None => Ok(model.with_dims(&dims)?.into()),
        }
    }

    pub fn graph(&self) -> Result<&Model> {
        match self {
            Self::Graph(model, _) => Ok(model),
            Self::Template(template, _) => Err(template.refusal()),
            Self::Saved(path, _) => Err(Error::Unsupported(format!(
                "{}: a compiled program holds no graph, so it can only be run; \
                 load the .gf or .onnx file that it was compiled from",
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
            Self::Template(template, _) => template.inputs.clone(),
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

    pub fn fixed_inputs(&self) -> Vec<&str> {
        match self {
            Self::Graph(model, _) => model.fixed_inputs().collect(),
            Self::Template(..) => Vec::new(),
            Self::Saved(_, program) => program.fixed_inputs().collect(),
        }
    }

    pub fn program(&self, options: &Options) -> Result<Arc<Program>> {
        match self {
            Self::Graph(model, compiled) => {
                let mut compiled = compiled.lock().unwrap_or_else(PoisonError::into_inner);
                let program = match compiled.take() {
                    Some(program) => program,
                    None => on_own_threads(|| model.compile(options))?.into(),
                };
                Ok(Arc::clone(compiled.insert(program)))
            }
            Self::Template(template, _) => Err(template.refusal()),
            Self::Saved(_, program) => Ok(Arc::clone(program)),
        }
    }

    pub fn program_for(&self, inputs: &Tensors, options: &Options) -> Result<Arc<Program>> {
        match self {
            Self::Template(template, variants) => variants.get(template, inputs, options),
            _ => self.program(options),
        }
    }
}
