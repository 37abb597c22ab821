//! Where a model runs.

use std::num::NonZeroUsize;

use gradfuse::{Cache, Device, Options, Result, Target};
use gradfuse_ir::invalid;
use gradfuse_runtime::cuda::Gpu;
use pyo3::prelude::*;

use crate::detached::detached;

#[derive(Clone)]
#[pyclass(frozen, module = "gradfuse._native")]
pub struct Place {
    pub options: Options,
    /// Opened at once, so that a missing device is an error before any run.
    pub gpu: Option<Gpu>,
}

#[pymethods]
impl Place {
    #[new]
    #[pyo3(signature = (device, threads, cache, tf32 = false))]
    fn new(
        py: Python,
        device: &str,
        threads: Option<i64>,
        cache: bool,
        tf32: bool,
    ) -> PyResult<Self> {
        detached(py, || Self::open(device, threads, cache, tf32))
    }
}

impl Place {
    fn open(device: &str, threads: Option<i64>, cache: bool, tf32: bool) -> Result<Self> {
        let positive = |count: i64| {
            let positive = usize::try_from(count).ok().and_then(NonZeroUsize::new);
            positive.ok_or_else(|| invalid!("threads: expected 1 or more, got {count}"))
        };
        let mut options = Options::default();
        options.threads = threads.map(positive).transpose()?;
        options.cache = if cache { Cache::from_environment()? } else { None };
        options.tf32 = tf32;
        options.device = device.parse()?;
        let gpu = match options.device {
            Device::Cuda(number) => Some(Gpu::cuda(number)),
            Device::CudaSim => Some(Gpu::simulated()),
            _ => None,
        };
        let gpu = gpu.transpose().map_err(|error| error.context(options.device))?;
        Ok(Self { options, gpu })
    }

    /// The target of that name, or else the GPU's. `None` leaves the choice to the compiler.
    pub fn target(&self, name: Option<&str>) -> Result<Option<Target>> {
        let of_gpu = self.gpu.as_ref().map(|gpu| Target::Cuda { sm: gpu.sm() });
        Ok(name.map(str::parse).transpose()?.or(of_gpu))
    }
}
