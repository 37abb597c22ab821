//! A compiled program on its device.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use gradfuse_ir::{
    Error, Given, Guard, Readable, Result, Tensor, Tensors, Type, ensure, given, invalid,
};

use crate::cuda::{self, DeviceTensor, DeviceTensors, L2};
use crate::files::naming;
use crate::image::{Compiled, Image};
use crate::processor::{LoadOptions, Processor, ensure_same_kind};
use crate::variants::{Compile, OnDemand, Saved, Variant, Variants};
use crate::{LaunchProfile, Threads};

/// A compiled model on its device. Any number of threads may run it at once, each with its own
/// lengths for the open dims.
///
/// A run's inputs may call for another variant: one for their class of size, or for another meaning of
/// an ONNX file. A program that came from its model then compiles that one. The methods that take no
/// inputs describe the first variant, and give no outputs or launches if only a run can pick one.
pub struct Program {
    inputs: Vec<(String, Type)>,
    first: Option<Arc<Variant>>,
    variants: Option<Variants>,
    fixed_inputs: Tensors,
    processor: Processor,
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
            ensure_same_kind(image.general.code.target(), options.device)?;
            options.device.naming(|| Self::new(image, Processor::open(options)?))
        })
    }

    #[doc(hidden)]
    pub fn new(image: Image, processor: Processor) -> Result<Self> {
        let Image { general, classes, fixed_inputs } = image;
        let classes: Vec<_> = classes.into_iter().map(|it| Saved::new(it, &general.plan)).collect();
        let variants = (!classes.is_empty()).then_some(Variants::Saved(classes));
        let inputs = general.plan.signature.inputs.clone();
        let first = Some(Variant::load(general, &processor)?);
        Ok(Self { inputs, first, variants, fixed_inputs, processor })
    }

    /// A program that calls `compile` for a run that passes none of its guards.
    #[doc(hidden)]
    pub fn with_variants(
        inputs: Vec<(String, Type)>,
        fixed_inputs: Tensors,
        first: Option<(Guard, Compiled)>,
        compile: Box<Compile>,
        processor: Processor,
    ) -> Result<Self> {
        let (guard, compiled) = first.unzip();
        let first = compiled.map(|it| Variant::load(it, &processor)).transpose()?;
        let variants = Some(Variants::OnDemand(OnDemand::new(guard.zip(first.clone()), compile)));
        Ok(Self { inputs, first, variants, fixed_inputs, processor })
    }

    /// The name and type of each input, in the model's order.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        self.inputs.iter().map(|(name, ty)| (name.as_str(), ty))
    }

    /// The name and type of each output, in the model's order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        let outputs = self.first.as_ref().map_or(&[][..], |it| &it.plan().signature.outputs);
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
        match &*self.select(inputs)? {
            Variant::Host(program) => program.run(inputs, self.threads()),
            Variant::Gpu(program) => program.run(inputs),
        }
    }

    /// Like [`Self::run`], but on threads that several programs share.
    #[doc(hidden)]
    pub fn run_on_threads(&self, inputs: &Tensors, threads: &Threads) -> Result<Tensors> {
        match &*self.select(inputs)? {
            Variant::Host(program) => program.run(inputs, threads),
            Variant::Gpu(program) => program.run(inputs),
        }
    }

    /// Copies a tensor to the program's GPU. Any program on the same card can take it as an input;
    /// a simulated device belongs to one program.
    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        match &self.processor {
            Processor::Host(..) => Err(not_on_gpu()),
            Processor::Gpu(gpu) => DeviceTensor::upload(gpu, tensor),
        }
    }

    /// Like [`Self::run`], but with tensors that stay on the GPU. It returns before the kernels
    /// end, unless the graph has checks.
    pub fn run_on_device(&self, inputs: &DeviceTensors) -> Result<DeviceTensors> {
        on_gpu(&*self.select(inputs)?)?.run_on_device(inputs)
    }

    /// Runs once, and gives the time by the GPU's own events. The simulator has none.
    pub fn time_on_device(&self, inputs: &DeviceTensors) -> Result<Option<Duration>> {
        self.time_from(L2::Warm, inputs)
    }

    #[doc(hidden)]
    pub fn time_from(&self, l2: L2, inputs: &DeviceTensors) -> Result<Option<Duration>> {
        on_gpu(&*self.select(inputs)?)?.time(inputs, l2)
    }

    /// Changes the number of the CPU's threads without compiling again. Results keep their bits.
    pub fn set_threads(&mut self, count: NonZeroUsize) -> Result<()> {
        if let Processor::Host(_, threads) = &mut self.processor {
            *threads = Threads::new(count.get())?;
        }
        Ok(())
    }

    /// What each launch of a run computes, in order.
    pub fn launches(&self) -> impl ExactSizeIterator<Item = &str> {
        let launches = self.first.as_ref().map_or(&[][..], |it| &it.plan().launches);
        launches.iter().map(|launch| launch.label.as_str())
    }

    /// Like [`Self::launches`], for the variant that a run on these inputs takes.
    pub fn launches_for(&self, inputs: &Tensors) -> Result<Vec<String>> {
        Ok(self.select(inputs)?.plan().launches.iter().map(|it| it.label.clone()).collect())
    }

    /// Runs once, and measures each of [`Self::launches_for`].
    pub fn profile(&self, inputs: &Tensors) -> Result<Vec<LaunchProfile>> {
        self.profile_from(L2::Warm, inputs)
    }

    /// `l2` holds for each launch on a GPU.
    #[doc(hidden)]
    pub fn profile_from(&self, l2: L2, inputs: &Tensors) -> Result<Vec<LaunchProfile>> {
        let variant = self.select(inputs)?;
        let measured = match &*variant {
            Variant::Host(program) => {
                program.profile(inputs, self.threads())?.into_iter().map(Into::into).collect()
            }
            Variant::Gpu(program) => program.profile_from(l2, inputs)?,
        };
        let bindings = variant.plan().signature.bind(inputs)?;
        let launches = measured.into_iter().enumerate();
        launches.map(|(at, profile)| profile.of_launch(variant.plan(), at, &bindings)).collect()
    }

    /// The memory that a run needs besides its inputs, weights and outputs.
    pub fn workspace_bytes(&self, inputs: &Tensors) -> Result<usize> {
        match &*self.select(inputs)? {
            Variant::Host(program) => program.workspace_bytes(inputs, self.threads()),
            Variant::Gpu(program) => program.workspace_bytes(inputs),
        }
    }

    /// Lends `work` the variant for these inputs.
    #[doc(hidden)]
    pub fn on_gpu<T>(
        &self,
        inputs: &BTreeMap<String, impl Readable>,
        work: impl FnOnce(&cuda::Program) -> Result<T>,
    ) -> Result<T> {
        work(on_gpu(&*self.select(inputs)?)?)
    }

    pub(crate) fn first(&self) -> Result<&Arc<Variant>> {
        self.first.as_ref().ok_or_else(|| invalid!("only a run's inputs can pick a variant"))
    }

    pub(crate) fn threads(&self) -> &Threads {
        match &self.processor {
            Processor::Host(_, threads) => threads,
            Processor::Gpu(_) => unreachable!("host code is loaded only on the host"),
        }
    }

    fn select(&self, inputs: &BTreeMap<String, impl Readable>) -> Result<Arc<Variant>> {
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

fn on_gpu(variant: &Variant) -> Result<&cuda::Program> {
    if let Variant::Gpu(program) = variant { Ok(program) } else { Err(not_on_gpu()) }
}

fn not_on_gpu() -> Error {
    invalid!("the program was compiled for the CPU, not a GPU")
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("inputs", &self.inputs)
            .field("outputs", &self.outputs().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
