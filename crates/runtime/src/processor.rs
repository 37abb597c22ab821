//! An open device, and the code that it can run.

use std::num::NonZeroUsize;
use std::thread;

use gradfuse_ir::{CpuLevel, Error, Result, Target, invalid};

use crate::cuda::Gpu;
use crate::{Device, Threads};

/// Where a saved program runs. A [`Device`] converts to the default options for it.
///
/// ```
/// let mut options = gradfuse_runtime::LoadOptions::default();
/// options.threads = std::num::NonZeroUsize::new(2);
/// let program = gradfuse_runtime::Program::load("tests/saved/double.gfx", options)?;
/// # Ok::<(), gradfuse_runtime::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The CPU by default, whatever the program was compiled for.
    pub device: Device,
    /// The CPU's threads, with the one that calls. By default all.
    pub threads: Option<NonZeroUsize>,
    /// Refuses a program for a wider level, as a CPU of this one would.
    pub cpu_level: Option<CpuLevel>,
}

impl From<Device> for LoadOptions {
    fn from(device: Device) -> Self {
        Self { device, ..Self::default() }
    }
}

#[doc(hidden)]
pub enum Processor {
    Host(CpuLevel, Threads),
    Gpu(Gpu),
}

impl Processor {
    pub fn open(options: LoadOptions) -> Result<Self> {
        match options.device {
            Device::Cpu => {
                let level = options.cpu_level.map_or_else(CpuLevel::host, Ok)?;
                let threads = options.threads.or_else(|| thread::available_parallelism().ok());
                Ok(Self::Host(level, Threads::new(threads.map_or(1, NonZeroUsize::get))?))
            }
            Device::Cuda(number) => Gpu::cuda(number).map(Self::Gpu),
            Device::CudaSim => Gpu::simulated().map(Self::Gpu),
        }
    }

    pub(crate) fn gpu(&self) -> Result<&Gpu> {
        match self {
            Self::Gpu(gpu) => Ok(gpu),
            Self::Host(..) => Err(invalid!("the program was compiled for the CPU, not a GPU")),
        }
    }

    /// The CPU's own.
    pub(crate) fn threads(&self) -> Option<&Threads> {
        if let Self::Host(_, threads) = self { Some(threads) } else { None }
    }

    /// The widest that it runs.
    pub fn target(&self) -> Target {
        match self {
            Self::Host(level, _) => Target::Cpu(*level),
            Self::Gpu(gpu) => Target::Cuda { sm: gpu.sm() },
        }
    }
}

/// Needs no open device, so that the answer is the same on a machine without a GPU.
pub fn ensure_same_kind(needed: Target, device: Device) -> Result<()> {
    let advice = match (needed, device) {
        (Target::Cpu(_), Device::Cuda(_) | Device::CudaSim) => "a CPU: give the device cpu",
        (Target::Cuda { .. }, Device::Cpu) => "a GPU: give the device cuda",
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!("the program is for {needed}, {advice} in place of {device}")))
}

/// Code runs on the target that it was made for, and on later ones of its kind.
pub fn ensure_runs(needed: Target, found: Target) -> Result<()> {
    let (runs, kind) = match (needed, found) {
        (Target::Cpu(needed), Target::Cpu(found)) => {
            (needed <= found && (found.has_vnni() || !needed.has_vnni()), "CPU")
        }
        (Target::Cuda { sm: needed }, Target::Cuda { sm: found }) => (needed <= found, "GPU"),
        _ => (false, "device"),
    };
    if runs {
        return Ok(());
    }
    Err(Error::Unsupported(format!(
        "the program needs an {needed} {kind}, but this one is {found}; \
         compile it with the target {found}"
    )))
}
