//! Compiles a model for a device, and runs it.

use std::num::NonZeroUsize;
use std::time::Duration;

use gradfuse_ir::{CpuLevel, Result, Target, Tensor, Tensors, invalid};
use gradfuse_runtime::cuda::{self, DeviceTensor, DeviceTensors, Gpu, LaunchProfile};
use gradfuse_runtime::{self as host, Image, MachineCode, Threads};

use crate::compile::{Report, compile};
use crate::{Cache, Device, Model, Progress};

/// How to compile and run. The default uses all that the machine's CPU has.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    pub device: Device,
    pub threads: Option<NonZeroUsize>,
    pub cpu_level: Option<CpuLevel>,
    /// By default nothing is kept on disk. See [`Cache::from_environment`].
    pub cache: Option<Cache>,
}

/// A compiled model on its device.
pub struct Program(Loaded);

enum Loaded {
    Host(host::Program, Threads),
    Gpu(cuda::Program),
}

impl Model {
    pub fn compile(&self, options: &Options) -> Result<Program> {
        self.compile_reporting(options, &|_| ())
    }

    /// Like [`Self::compile`], and tells `report` how it is going: in order, but from any thread.
    pub fn compile_reporting(
        &self,
        options: &Options,
        report: &(dyn Fn(Progress) + Sync),
    ) -> Result<Program> {
        let gpu = match options.device {
            Device::Cpu => return self.compile_for_host(options, report).map(Program),
            Device::Cuda(number) => Gpu::cuda(number),
            Device::CudaSim => Gpu::simulated(),
        };
        let loaded = gpu.and_then(|gpu| self.compile_for(gpu, options, report));
        loaded.map(Program).map_err(|error| error.context(options.device))
    }

    fn compile_for_host(&self, options: &Options, report: Report) -> Result<Loaded> {
        let level = options.cpu_level.map_or_else(CpuLevel::host, Ok)?;
        let threads = options.threads.or_else(|| std::thread::available_parallelism().ok());
        let threads = Threads::new(threads.map_or(1, NonZeroUsize::get))?;
        let Image { plan, code } = self.image(Target::Cpu(level), options, report)?;
        let MachineCode::Objects(objects) = code else { unreachable!("the target is a CPU") };
        Ok(Loaded::Host(host::Program::load(plan, &objects, level, &threads)?, threads))
    }

    fn compile_for(&self, gpu: Gpu, options: &Options, report: Report) -> Result<Loaded> {
        let Image { plan, code } = self.image(Target::Cuda { sm: gpu.sm() }, options, report)?;
        let MachineCode::Ptx(ptx) = code else { unreachable!("the target is a GPU") };
        cuda::Program::load(plan, &ptx, gpu).map(Loaded::Gpu)
    }

    fn image(&self, target: Target, options: &Options, report: Report) -> Result<Image> {
        let afresh = || compile(self.graph(), target, report);
        let image = match &options.cache {
            Some(cache) => cache.get_or_compile(self.graph(), target, afresh),
            None => afresh(),
        };
        image.inspect(|_| report(Progress::Loading))
    }
}

impl Program {
    /// Checks the inputs and computes the outputs. Tensors that are not inputs are ignored.
    ///
    /// Dropping the outputs lets a later run reuse their memory.
    pub fn run(&self, inputs: &Tensors) -> Result<Tensors> {
        match &self.0 {
            Loaded::Host(program, threads) => program.run(inputs, threads),
            Loaded::Gpu(program) => program.run(inputs),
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
        if let Loaded::Host(_, threads) = &mut self.0 {
            *threads = Threads::new(count.get())?;
        }
        Ok(())
    }

    /// What each launch of a run computes, in order.
    pub fn launches(&self) -> impl ExactSizeIterator<Item = &str> {
        let plan = match &self.0 {
            Loaded::Host(program, _) => program.plan(),
            Loaded::Gpu(program) => program.plan(),
        };
        plan.launches.iter().map(|launch| launch.label.as_str())
    }

    /// Runs once, and measures each launch.
    pub fn profile(&self, inputs: &Tensors) -> Result<Vec<LaunchProfile>> {
        match &self.0 {
            Loaded::Host(program, threads) => {
                Ok(program.profile(inputs, threads)?.into_iter().map(Into::into).collect())
            }
            Loaded::Gpu(program) => program.profile(inputs),
        }
    }

    /// The memory that a run needs besides its inputs, weights and outputs.
    pub fn workspace_bytes(&self, inputs: &Tensors) -> Result<usize> {
        match &self.0 {
            Loaded::Host(program, threads) => program.workspace_bytes(inputs, threads),
            Loaded::Gpu(program) => program.workspace_bytes(inputs),
        }
    }

    fn on_gpu(&self) -> Result<&cuda::Program> {
        match &self.0 {
            Loaded::Host(..) => Err(invalid!("the program was compiled for the CPU, not a GPU")),
            Loaded::Gpu(program) => Ok(program),
        }
    }
}
