//! A compiled program on its device.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gradfuse_ir::{Error, Given, Readable, Result, Tensor, Tensors, Type, ensure, given, invalid};

use crate::Threads;
use crate::cuda::{self, DeviceTensor, DeviceTensors, L2};
use crate::files::naming;
use crate::image::{Block, Image};
use crate::processor::{LoadOptions, Processor, ensure_runs, ensure_same_kind};
use crate::routine::LoadedRoutine;
use crate::variants::{Code, Source, Variant, Variants};

/// A compiled model on its device. Any number of threads may run it at once, each with its own
/// lengths for the open dims.
///
/// A run's inputs may call for another variant: one for their class of size, or for another meaning of
/// an ONNX file. A program that came from its model then compiles that one. The methods that take no
/// inputs describe the first variant, and give no outputs or launches if only a run can pick one.
pub struct Program {
    inputs: Vec<(String, Type)>,
    pub(crate) first: Option<Arc<Variant>>,
    variants: Option<Variants>,
    fixed_inputs: Tensors,
    pub(crate) processor: Processor,
}

impl Program {
    /// Loads a `.gfx` file, which is machine code: trust it as you would a shared library. Weights
    /// stay mapped, so do not rewrite the file in place while the program is alive.
    ///
    /// It is an error if the file is damaged or of a newer format, or if the device cannot run it.
    pub fn load(path: impl AsRef<Path>, options: impl Into<LoadOptions>) -> Result<Self> {
        let (path, options) = (path.as_ref(), options.into());
        let image = Image::open(path)?;
        naming(path, || {
            ensure_same_kind(image.target, options.device)?;
            options.device.naming(|| Self::new(image, Processor::open(options)?))
        })
    }

    #[doc(hidden)]
    pub fn new(image: Image, processor: Processor) -> Result<Self> {
        let Image { target, routine, mut blocks, fixed_inputs } = image;
        ensure_runs(target, processor.target())?;
        let (first, variants) = if let Some(routine) = routine {
            let blocks = blocks.into_iter().map(|Block { general, classes }| {
                let signature = general.plan.signature.clone();
                Variants::saved(classes.into_iter().chain([general]), &signature)
            });
            (Variant::Routine(LoadedRoutine { routine, blocks: blocks.collect() }).into(), None)
        } else {
            let Block { general, classes } = blocks.pop().expect("an image has code");
            let classes = Some(classes).filter(|it| !it.is_empty());
            let variants = classes.map(|it| Variants::saved(it, &general.plan.signature));
            (Variant::load(Code::Plan(general), &processor)?, variants)
        };
        let inputs = first.signature().inputs.clone();
        Ok(Self { inputs, first: Some(first), variants, fixed_inputs, processor })
    }

    /// A program that compiles a variant for a run that passes none of its guards.
    #[doc(hidden)]
    pub fn with_variants(
        inputs: Vec<(String, Type)>,
        fixed_inputs: Tensors,
        source: Source,
        processor: Processor,
    ) -> Result<Self> {
        let (first, variants) = Variants::on_demand(source, &processor)?;
        Ok(Self { inputs, first, variants: Some(variants), fixed_inputs, processor })
    }

    /// The name and type of each input, in the model's order.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        self.inputs.iter().map(|(name, ty)| (name.as_str(), ty))
    }

    /// The name and type of each output, in the model's order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        let outputs = self.first.as_ref().map_or(&[][..], |it| &it.signature().outputs);
        outputs.iter().map(|(name, ty)| (name.as_str(), ty))
    }

    /// The inputs of an ONNX file that became constants: those whose values decide shapes and, in a
    /// saved program, those that have defaults.
    /// [`Self::run`] does not need them, and refuses other values for them.
    pub fn fixed_inputs(&self) -> impl Iterator<Item = &str> {
        self.fixed_inputs.keys().map(String::as_str)
    }

    /// Checks the inputs and computes the outputs. Tensors that are not inputs are ignored.
    ///
    /// Dropping the outputs lets a later run reuse their memory.
    pub fn run(&self, inputs: &Tensors) -> Result<Tensors> {
        self.select(inputs)?.run(inputs, &self.processor, self.processor.threads())
    }

    /// Like [`Self::run`], but on threads that several programs share.
    #[doc(hidden)]
    pub fn run_on_threads(&self, inputs: &Tensors, threads: &Threads) -> Result<Tensors> {
        self.select(inputs)?.run(inputs, &self.processor, Some(threads))
    }

    /// Copies a tensor to the program's GPU. Any program on the same card can take it as an input;
    /// a simulated device belongs to one program.
    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        DeviceTensor::upload(self.processor.gpu()?, tensor)
    }

    /// Like [`Self::run`], but with tensors that stay on the GPU. It returns before the kernels
    /// end, unless the graph has checks. Control flow waits for each value that decides it.
    pub fn run_on_device(&self, inputs: &DeviceTensors) -> Result<DeviceTensors> {
        self.select(inputs)?.run_on_device(inputs, &self.processor)
    }

    /// Runs once, and gives the time by the GPU's own events. The simulator has none.
    pub fn time_on_device(&self, inputs: &DeviceTensors) -> Result<Option<Duration>> {
        self.time_from(L2::Warm, inputs)
    }

    #[doc(hidden)]
    pub fn time_from(&self, l2: L2, inputs: &DeviceTensors) -> Result<Option<Duration>> {
        let gpu = self.processor.gpu()?;
        match &*self.select(inputs)? {
            Variant::Gpu(program) => program.time(inputs, l2),
            other => gpu.time(l2, || other.run_on_device(inputs, &self.processor).map(drop)),
        }
    }

    /// Changes the number of the CPU's threads without compiling again. Results keep their bits.
    pub fn set_threads(&mut self, count: NonZeroUsize) -> Result<()> {
        if let Processor::Host(_, threads) = &mut self.processor {
            *threads = Threads::new(count.get())?;
        }
        Ok(())
    }

    /// Whether its runs draw random numbers, from the input `random_seed` if they are given one.
    pub fn is_random(&self) -> bool {
        matches!(self.first.as_deref(), Some(Variant::Routine(it)) if it.routine.is_random())
    }

    /// Lends `work` the variant for these inputs.
    #[doc(hidden)]
    pub fn on_gpu<T>(
        &self,
        inputs: &BTreeMap<String, impl Readable>,
        work: impl FnOnce(&cuda::Program) -> Result<T>,
    ) -> Result<T> {
        self.processor.gpu()?;
        match &*self.select(inputs)? {
            Variant::Gpu(program) => work(program),
            _ => Err(Error::Unsupported(
                "a graph with control flow or random numbers cannot run on a caller's stream"
                    .into(),
            )),
        }
    }

    pub(crate) fn first(&self) -> Result<&Arc<Variant>> {
        self.first.as_ref().ok_or_else(|| invalid!("only a run's inputs can pick a variant"))
    }

    pub(crate) fn threads(&self) -> &Threads {
        self.processor.threads().expect("host code is loaded only on the host")
    }

    pub(crate) fn select(&self, inputs: &BTreeMap<String, impl Readable>) -> Result<Arc<Variant>> {
        self.select_for(|| given(inputs))
    }

    /// Most programs have no use for `run`, and are spared its cost.
    pub(crate) fn select_for<'t>(&self, run: impl Fn() -> Given<'t>) -> Result<Arc<Variant>> {
        if self.variants.is_none() && self.fixed_inputs.is_empty() {
            return self.first().cloned();
        }
        let run = run();
        // To ignore another value would give the results of a model that was not asked for.
        for (name, given) in &run {
            if let Some(fixed) = self.fixed_inputs.get(name) {
                let given = given.read()?;
                ensure!(
                    given == *fixed,
                    "input `{name}` decides a shape or has a default: the program was compiled \
                     for {fixed:?}, got {given:?}"
                );
            }
        }
        let chosen = self.variants.as_ref().map(|it| it.select(&run, &self.processor));
        chosen.transpose()?.flatten().map_or_else(|| self.first().cloned(), Ok)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("inputs", &self.inputs)
            .field("outputs", &self.outputs().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
