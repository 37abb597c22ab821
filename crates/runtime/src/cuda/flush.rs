//! Flushes L2 before a timed launch, by filling a buffer that is larger than the cache.

use gradfuse_ir::Result;

use super::driver::{Command, Driver};
use super::gpu::{Allocation, Gpu};

/// The buffer is this many times the cache, whose eviction is not strictly by age.
const CACHE_SIZES: usize = 4;

/// What a GPU's L2 cache holds when a measurement starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum L2 {
    /// Whatever the run before left there.
    Warm,
    /// None of the run's tensors.
    Cold,
}

/// The buffer and its length, if there is anything to flush.
pub(super) struct Flush(Option<(Allocation, usize)>);

impl Flush {
    pub fn new(gpu: &Gpu, l2: L2) -> Result<Self> {
        let length = match l2 {
            L2::Warm => 0,
            L2::Cold => CACHE_SIZES * gpu.lock().driver.l2_bytes()?,
        };
        let buffer = (length > 0).then(|| gpu.allocate(length)).transpose();
        let buffer = buffer.map_err(|error| error.context("flushing L2"))?;
        Ok(Self(buffer.map(|buffer| (buffer, length))))
    }

    pub fn submit(&self, driver: &mut dyn Driver) -> Result<()> {
        let Some((Allocation { address, .. }, length)) = self.0 else { return Ok(()) };
        driver.submit(&Command::Fill { address, length, byte: 0 }).map(drop)
    }
}
