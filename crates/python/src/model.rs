//! The object behind `gradfuse.Model` and the PyTorch functions.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use gradfuse::{
    Bindings, Device, DeviceTensor, DeviceTensors, Result, Stage, Tensors, on_own_threads,
};
use gradfuse_ir::{ensure, invalid};
use gradfuse_runtime::cuda::{self, Address, Borrowed, Stream};
use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use strum::VariantNames;

use crate::detached::detached;
use crate::errors::exception;
use crate::gpu::{Card, Input, Outline};
use crate::loaded::Loaded;
use crate::place::Place;
use crate::threads::Threads;
use crate::types::{Declared, Described, describe};
use crate::{arrays, dlpack, dtypes, inputs};

type Capsules<'py> = Vec<Bound<'py, PyAny>>;

#[pyclass(frozen, module = "gradfuse._native")]
pub struct Model {
    source: Loaded,
    place: Place,
    inputs: Declared,
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(
        py: Python,
        path: PathBuf,
        place: &Place,
        constants: BTreeMap<String, Bound<PyAny>>,
        dims: BTreeMap<String, i64>,
    ) -> PyResult<Self> {
        let copy = |(name, value): (&String, _)| Ok((name.clone(), inputs::constant(name, value)?));
        let constants = constants.iter().map(copy).collect::<PyResult<_>>()?;
        let dims = bindings(dims);
        let source = compiling(py, || Loaded::open(&path, constants, dims, &place.options))?;
        Ok(Self::new(source, place))
    }

    #[staticmethod]
    fn parse(py: Python, text: &str, place: &Place) -> PyResult<Self> {
        let model = compiling(py, || gradfuse::Model::from_text(text))?;
        Ok(Self::new(model.with_tf32(place.options.tf32), place))
    }

    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Described<'py>>> {
        describe(py, &self.inputs)
    }

    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Described<'py>>> {
        describe(py, &self.source.outputs().map_err(exception)?)
    }

    /// The inputs that these outputs depend on, all by position.
    fn sources(&self, outputs: Vec<usize>) -> PyResult<Vec<usize>> {
        let graph = self.source.graph().map_err(exception)?.graph();
        let chosen = graph.outputs().enumerate().filter(|(at, _)| outputs.contains(at));
        let mut waiting: Vec<_> = chosen.map(|(_, (_, value))| value).collect();
        let mut seen = HashSet::new();
        while let Some(value) = waiting.pop() {
            if seen.insert(value.node) {
                waiting.extend(graph.operands(value.node));
            }
        }
        Ok(graph.inputs().positions(|(_, input)| seen.contains(&input.node)).collect())
    }

    fn has_checks(&self, py: Python) -> PyResult<bool> {
        detached(py, || gradfuse_ir::has_checks(self.source.graph()?.graph()))
    }

    /// For PyTorch, whose tracing takes the types of the outputs from one graph.
    fn at(&self, place: &Place) -> PyResult<Self> {
        let model = self.source.graph().and_then(gradfuse::Model::without_variants);
        Ok(Self::new(model.map_err(exception)?, place))
    }

    fn with_hints(&self, py: Python, hints: BTreeMap<String, i64>) -> PyResult<Self> {
        Ok(Self::new(self.with_graph(py, |model| model.with_hints(&bindings(hints)))?, &self.place))
    }

    fn grad(&self, py: Python, of: Option<&str>, wrt: Vec<String>) -> PyResult<Self> {
        let derive = |model: &gradfuse::Model| {
            model.grad(of.map_or_else(|| model.default_output(), Ok)?, &wrt, "grad_")
        };
        Ok(Self::new(self.with_graph(py, derive)?, &self.place))
    }

    fn pullback(&self, py: Python, of: Vec<String>, wrt: Vec<String>) -> PyResult<Self> {
        Ok(Self::new(self.with_graph(py, |model| model.pullback(&of, &wrt))?, &self.place))
    }

    fn split(&self, py: Python, of: Vec<String>, wrt: Vec<String>) -> PyResult<(Self, Self)> {
        let (forward, backward) = self.with_graph(py, |model| model.split(&of, &wrt))?;
        Ok((Self::new(forward, &self.place), Self::new(backward, &self.place)))
    }

    fn promoted(&self, py: Python, narrow: &str, wide: &str) -> PyResult<Self> {
        let (narrow, wide) = (dtypes::named(narrow)?, dtypes::named(wide)?);
        Ok(Self::new(self.with_graph(py, |model| model.promoted(narrow, wide))?, &self.place))
    }

    /// Also gives copies of those weights, in the order of the new inputs.
    fn with_weights_as_inputs<'py>(
        &self,
        py: Python<'py>,
        weights: Vec<String>,
    ) -> PyResult<(Self, Capsules<'py>)> {
        let (model, values) =
            self.with_graph(py, |model| model.with_weights_as_inputs(&weights))?;
        let model = Self::new(model, &self.place);
        let added = model.inputs[self.inputs.len()..].iter();
        let copies = added.map(|(name, _)| dlpack::export(py, arrays::copy(&values[name])));
        let copies = copies.collect::<PyResult<_>>()?;
        Ok((model, copies))
    }

    fn save(&self, py: Python, path: PathBuf, target: Option<&str>) -> PyResult<()> {
        self.with_graph(py, |model| {
            if gradfuse::is_program(&path) {
                return model.compile_to(&path, self.place.target(target)?);
            }
            ensure!(target.is_none(), "{}: only a .gfx program has a target", path.display());
            model.save(&path)
        })
    }

    fn emit(&self, py: Python, stage: &str, target: Option<&str>) -> PyResult<String> {
        let unknown = |_| invalid!("expected a stage of {:?}, got `{stage}`", Stage::VARIANTS);
        self.with_graph(py, |model| {
            model.emit(stage.parse().map_err(unknown)?, self.place.target(target)?)
        })
    }

    fn run<'py>(&self, given: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        let (py, given) = (given.py(), inputs::mapping(given)?);
        if let (Some(gpu), Device::Cuda(number)) = (&self.place.gpu, self.place.options.device) {
            return self.run_on_card(given, Card(gpu, number));
        }
        let mut inputs: Tensors = inputs::by_name(&self.inputs, given, inputs::input)?;
        inputs.extend(self.optional_inputs(given)?);
        self.run_from_host(py, &inputs)
    }

    /// Takes and gives DLPack tensors in the host's memory, by position.
    fn run_capsules<'py>(
        &self,
        py: Python<'py>,
        given: Capsules<'py>,
        threads: &Threads,
    ) -> PyResult<Capsules<'py>> {
        let inputs = inputs::by_position(&self.inputs, &given)?;
        let program = || self.source.program(&self.place.options);
        let outputs = detached(py, || program()?.run_on_threads(&inputs, &threads.0))?;
        self.source.in_order(outputs).map(|(_, tensor)| dlpack::export(py, tensor)).collect()
    }

    /// The shapes of the outputs and the bytes of the workspace, on a GPU.
    fn needs(&self, py: Python, shapes: Vec<Vec<usize>>) -> PyResult<(Vec<Vec<usize>>, usize)> {
        let outlines = self.outlines(shapes);
        let program = || self.source.program(&self.place.options);
        let needs = detached(py, || program()?.on_gpu(&outlines, |it| it.needs(&outlines)))?;
        Ok((needs.outputs, needs.workspace_bytes))
    }

    /// Starts a run on a caller's stream, in the memory that `needs` asked for.
    #[allow(unsafe_code)]
    fn launch(
        &self,
        py: Python,
        inputs: Vec<(Vec<usize>, Address)>,
        outputs: Vec<Address>,
        workspace: Address,
        stream: Stream,
    ) -> PyResult<()> {
        // SAFETY: the package passes tensors of the declared dtypes, whose allocator keeps their
        // memory for this stream.
        let run = |program: &cuda::Program| unsafe {
            let gpu = program.gpu();
            let borrowed = self.inputs.iter().zip(&inputs).map(|((name, ty), (shape, address))| {
                Ok((name.clone(), DeviceTensor::borrowed(gpu, ty.dtype, shape, *address)?))
            });
            let inputs = borrowed.collect::<Result<_>>()?;
            program.run_borrowed(&inputs, &Borrowed { outputs: &outputs, workspace, stream })
        };
        let outlines = self.outlines(inputs.iter().map(|(shape, _)| shape.clone()));
        detached(py, || self.source.program(&self.place.options)?.on_gpu(&outlines, run))
    }
}

impl Model {
    fn new(source: impl Into<Loaded>, place: &Place) -> Self {
        let source = source.into();
        Self { inputs: source.inputs(), source, place: place.clone() }
    }

    fn outlines(&self, shapes: impl IntoIterator<Item = Vec<usize>>) -> BTreeMap<String, Outline> {
        let pairs = self.inputs.iter().zip(shapes);
        pairs.map(|((name, ty), shape)| (name.clone(), Outline(ty.dtype, shape))).collect()
    }

    fn with_graph<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&gradfuse::Model) -> Result<T> + Send,
    ) -> PyResult<T> {
        compiling(py, || work(self.source.graph()?))
    }

    fn optional_inputs(&self, given: &Bound<PyMapping>) -> PyResult<Tensors> {
        let mut inputs = Tensors::new();
        for name in self.source.optional_inputs() {
            if given.contains(name)? {
                inputs.insert(name.into(), inputs::constant(name, &given.get_item(name)?)?);
            }
        }
        Ok(inputs)
    }

    fn run_from_host<'py>(
        &self,
        py: Python<'py>,
        inputs: &Tensors,
    ) -> PyResult<Bound<'py, PyDict>> {
        let outputs = detached(py, || self.source.program(&self.place.options)?.run(inputs))?;
        let arrays = PyDict::new(py);
        for (name, tensor) in self.source.in_order(outputs) {
            arrays.set_item(name, arrays::export(py, tensor)?)?;
        }
        Ok(arrays)
    }

    /// The outputs stay on the card if any input is there.
    fn run_on_card<'py>(
        &self,
        given: &Bound<'py, PyMapping>,
        card: Card,
    ) -> PyResult<Bound<'py, PyDict>> {
        let py = given.py();
        let inputs: Vec<_> =
            inputs::by_name(&self.inputs, given, |name, ty, value| card.input(name, ty, value))?;
        let (mut host, mut borrowed) = (self.optional_inputs(given)?, DeviceTensors::new());
        for (name, input) in &inputs {
            match input {
                Input::Host(tensor) => drop(host.insert(name.clone(), tensor.clone())),
                Input::Borrowed(tensor, _) => drop(borrowed.insert(name.clone(), tensor.clone())),
            }
        }
        if borrowed.is_empty() {
            return self.run_from_host(py, &host);
        }
        let program = || self.source.program(&self.place.options);
        let outputs = detached(py, || card.run(&*program()?, &host, borrowed))?;
        let arrays = PyDict::new(py);
        self.source.in_order(outputs).try_for_each(|(name, array)| arrays.set_item(name, array))?;
        Ok(arrays)
    }
}

fn bindings(lengths: BTreeMap<String, i64>) -> Bindings {
    lengths.into_iter().map(|(name, length)| (name.into(), length)).collect()
}

fn compiling<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    detached(py, || on_own_threads(work))
}
