//! The places where a program can run.

use std::fmt;
use std::str::FromStr;

use gradfuse_ir::{Error, Result, invalid};

/// A device that is missing is an error, never a reason to use another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The machine's own processor.
    #[default]
    Cpu,
    /// The NVIDIA GPU with this number.
    Cuda(usize),
    /// An interpreter of the GPU's kernels, which is slow but stops at every fault.
    CudaSim,
}

impl Device {
    /// Names a GPU in the errors of `action`.
    #[doc(hidden)]
    pub fn naming<T>(self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        action().map_err(|error| if self == Self::Cpu { error } else { error.context(self) })
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let name = given.to_ascii_lowercase();
        match (&*name, name.strip_prefix("cuda:").and_then(|number| number.parse().ok())) {
            ("cpu", _) => Ok(Self::Cpu),
            ("cuda", _) => Ok(Self::Cuda(0)),
            ("cuda-sim", _) => Ok(Self::CudaSim),
            (_, Some(number)) => Ok(Self::Cuda(number)),
            _ => Err(invalid!("expected cpu, cuda, cuda:N or cuda-sim, got `{given}`")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(number) => write!(f, "cuda:{number}"),
            Self::CudaSim => f.write_str("cuda-sim"),
        }
    }
}
