//! An ONNX model that has a graph only once the values of some inputs are known.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use gradfuse::{Bindings, Error, Model, Options, Program, Result, Tensors, Type};
use gradfuse_ir::invalid;
use gradfuse_onnx::Onnx;

use crate::arrays;
use crate::detached::on_own_threads;

/// Each program holds prepared weights, so only the last few stay loaded.
const MOST_VARIANTS: usize = 16;

pub struct Template {
    path: PathBuf,
    onnx: Onnx,
    constants: Tensors,
    dims: Bindings,
    pub inputs: Vec<(String, Type)>,
    /// The first input whose value was missed.
    wanted: String,
}

/// Programs with the values that they were made for, the last one used first.
#[derive(Default)]
pub struct Variants(Mutex<VecDeque<(Tensors, Arc<Program>)>>);

impl Template {
    /// `None` unless the file is such a model.
    pub fn open(path: &Path, constants: Tensors, dims: Bindings) -> Option<Result<Self>> {
        let onnx = Onnx::open(path).ok()?;
        let wanted = onnx.missing_value(&constants)?;
        let open = onnx.summary().inputs.into_iter().filter(|it| !constants.contains_key(&it.0));
        let inputs = open.map(|(name, ty)| Ok((name, ty?))).collect::<Result<_>>();
        Some(inputs.map(|inputs| Self { path: path.into(), onnx, constants, dims, inputs, wanted }))
    }

    /// Why it can only be run.
    pub fn refusal(&self) -> Error {
        let (path, name) = (self.path.display(), &self.wanted);
        invalid!(
            "{path}: the value of input `{name}` decides a shape, so only `run` works without it; \
             give it to `load` as constants={{{name:?}: array}}"
        )
    }

    fn specialise(&self, inputs: &Tensors, options: &Options) -> Result<(Tensors, Program)> {
        let import = |values: &Tensors| {
            let values = self.constants.iter().chain(values);
            let values = values.map(|(name, tensor)| (name.clone(), tensor.clone())).collect();
            self.onnx.import(&values).map_err(|error| error.context(self.path.display()))
        };
        // The graph would keep the caller's arrays, so it is built again from copies.
        let names = import(inputs)?.fixed_inputs;
        let fixed = inputs.iter().filter(|(name, _)| names.contains(*name));
        let fixed = fixed.map(|(name, tensor)| (name.clone(), arrays::copy(tensor))).collect();
        let mut values = inputs.clone();
        values.extend(Tensors::clone(&fixed));
        let model = Model::from_graph(import(&values)?.graph)?.with_dims(&self.dims)?;
        Ok((fixed, model.compile(options)?))
    }
}

impl Variants {
    pub fn get(&self, of: &Template, inputs: &Tensors, options: &Options) -> Result<Arc<Program>> {
        let mut variants = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let fits = |fixed: &Tensors| fixed.iter().all(|(name, value)| inputs[name] == *value);
        let known = variants.iter().position(|(fixed, _)| fits(fixed));
        let (fixed, program) = match known.and_then(|position| variants.remove(position)) {
            Some(variant) => variant,
            None => {
                let (fixed, program) = on_own_threads(|| of.specialise(inputs, options))?;
                (fixed, Arc::new(program))
            }
        };
        variants.push_front((fixed, Arc::clone(&program)));
        variants.truncate(MOST_VARIANTS);
        Ok(program)
    }
}
