//! A compiled program on its device.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use gradfuse_ir::plan::Plan;
use gradfuse_ir::{Result, Tensor, Tensors, Type, ensure, invalid};

use crate::cuda::{self, DeviceTensor, DeviceTensors, LaunchProfile};
use crate::files::naming;
use crate::image::{Image, MachineCode};
use crate::processor::{LoadOptions, Processor, ensure_runs, ensure_same_kind};
use crate::{Threads, host};

/// A compiled model on its device. Any number of threads may run it at once, each with its own
/// lengths for the open dims.
pub struct Program {
    pub(crate) loaded: Loaded,
    fixed_inputs: Tensors,
}

pub(crate) enum Loaded {
    Host(host::Program, Threads),
    Gpu(cuda::Program),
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
            ensure_same_kind(image.code.target(), options.device)?;
            options.device.naming(|| Self::new(image, Processor::open(options)?))
        })
    }

    #[doc(hidden)]
    pub fn new(image: Image, processor: Processor) -> Result<Self> {
        let Image { plan, code, fixed_inputs } = image;
        ensure_runs(code.target(), processor.target())?;
        let loaded = match (code, processor) {
            (MachineCode::Objects { level, objects }, Processor::Host(_, threads)) => {
                Loaded::Host(host::Program::load(plan, &objects, level, &threads)?, threads)
            }
            (MachineCode::Ptx { module, .. }, Processor::Gpu(gpu)) => {
                Loaded::Gpu(cuda::Program::load(plan, &module, gpu)?)
            }
            _ => unreachable!("the processor runs the code"),
        };
        Ok(Self { loaded, fixed_inputs })
    }

    /// The name and type of each input, in the model's order.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        self.plan().signature.inputs.iter().map(|(name, ty)| (name.as_str(), ty))
    }

    /// The name and type of each output, in the model's order.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        self.plan().signature.outputs.iter().map(|(name, ty)| (name.as_str(), ty))
    }

    /// The inputs of an ONNX file that became constants, since their values decide shapes.
    /// [`Self::run`] does not need them, and refuses other values for them.
    pub fn fixed_inputs(&self) -> impl Iterator<Item = &str> {
        self.fixed_inputs.keys().map(String::as_str)
    }

    /// Checks the inputs and computes the outputs. Tensors that are not inputs are ignored.
    ///
    /// Dropping the outputs lets a later run reuse their memory.
    pub fn run(&self, inputs: &Tensors) -> Result<Tensors> {
        self.check_fixed(inputs)?;
        match &self.loaded {
            Loaded::Host(program, threads) => program.run(inputs, threads),
            Loaded::Gpu(program) => program.run(inputs),
        }
    }

    /// Like [`Self::run`], but on threads that several programs share.
    #[doc(hidden)]
    pub fn run_on_threads(&self, inputs: &Tensors, threads: &Threads) -> Result<Tensors> {
        match &self.loaded {
            Loaded::Host(program, _) => {
                self.check_fixed(inputs).and_then(|()| program.run(inputs, threads))
            }
            Loaded::Gpu(_) => self.run(inputs),
        }
    }

    /// Copies a tensor to the program's GPU. Any program on the same card can take it as an input;
    /// a simulated device belongs to one program.
    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        self.on_gpu()?.upload(tensor)
    }

    /// Like [`Self::run`], but with tensors that stay on the GPU. It returns before the kernels
    /// end, unless the graph has checks.
    pub fn run_on_device(&self, inputs: &DeviceTensors) -> Result<DeviceTensors> {
        self.on_gpu()?.run_on_device(inputs)
    }

    /// Runs once, and gives the time by the GPU's own events. The simulator has none.
    pub fn time_on_device(&self, inputs: &DeviceTensors) -> Result<Option<Duration>> {
        self.on_gpu()?.time(inputs)
    }

    /// Changes the number of the CPU's threads without compiling again. Results keep their bits.
    pub fn set_threads(&mut self, count: NonZeroUsize) -> Result<()> {
        if let Loaded::Host(_, threads) = &mut self.loaded {
            *threads = Threads::new(count.get())?;
        }
        Ok(())
    }

    /// What each launch of a run computes, in order.
    pub fn launches(&self) -> impl ExactSizeIterator<Item = &str> {
        self.plan().launches.iter().map(|launch| launch.label.as_str())
    }

    /// Runs once, and measures each launch.
    pub fn profile(&self, inputs: &Tensors) -> Result<Vec<LaunchProfile>> {
        self.check_fixed(inputs)?;
        match &self.loaded {
            Loaded::Host(program, threads) => {
                Ok(program.profile(inputs, threads)?.into_iter().map(Into::into).collect())
            }
            Loaded::Gpu(program) => program.profile(inputs),
        }
    }

    /// The memory that a run needs besides its inputs, weights and outputs.
    pub fn workspace_bytes(&self, inputs: &Tensors) -> Result<usize> {
        self.check_fixed(inputs)?;
        match &self.loaded {
            Loaded::Host(program, threads) => program.workspace_bytes(inputs, threads),
            Loaded::Gpu(program) => program.workspace_bytes(inputs),
        }
    }

    #[doc(hidden)]
    pub fn on_gpu(&self) -> Result<&cuda::Program> {
        match &self.loaded {
            Loaded::Host(..) => Err(invalid!("the program was compiled for the CPU, not a GPU")),
            Loaded::Gpu(program) => Ok(program),
        }
    }

    pub(crate) fn plan(&self) -> &Plan {
        match &self.loaded {
            Loaded::Host(program, _) => program.plan(),
            Loaded::Gpu(program) => program.plan(),
        }
    }

    /// To ignore another value would give the results of a model that was not asked for.
    pub(crate) fn check_fixed(&self, inputs: &Tensors) -> Result<()> {
        for (name, fixed) in &self.fixed_inputs {
            if let Some(given) = inputs.get(name) {
                ensure!(
                    given == fixed,
                    "input `{name}` decides a shape: the program was compiled for {fixed:?}, \
                     got {given:?}"
                );
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signature = &self.plan().signature;
        f.debug_struct("Program")
            .field("inputs", &signature.inputs)
            .field("outputs", &signature.outputs)
            .finish_non_exhaustive()
    }
}
