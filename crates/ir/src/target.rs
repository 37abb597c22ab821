//! The machines that kernels are made for.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    Cpu(CpuLevel),
    /// An NVIDIA GPU of this compute capability, such as 80.
    Cuda {
        sm: u32,
    },
}

/// The x86-64 microarchitecture levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CpuLevel {
    /// `x86-64-v3`: AVX2, FMA and F16C.
    Avx2,
    /// `x86-64-v4`.
    Avx512,
}

/// The oldest GPUs with independent thread scheduling.
const OLDEST_SM: u32 = 70;

impl CpuLevel {
    /// The widest level that this machine runs.
    pub fn host() -> Result<Self> {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
            }
            if has!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "movbe") {
                let is_wide = has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
                return Ok(if is_wide { Self::Avx512 } else { Self::Avx2 });
            }
        }
        Err(Error::Unsupported("host kernels need an x86-64 CPU with AVX2, FMA and F16C".into()))
    }

    /// Whether any vector instruction can leave out lanes by a mask register.
    #[doc(hidden)]
    pub fn has_mask_registers(self) -> bool {
        match self {
            Self::Avx2 => false,
            Self::Avx512 => true,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Avx2 => "x86-64-v3",
            Self::Avx512 => "x86-64-v4",
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lowercase = name.to_ascii_lowercase();
        let sm = lowercase.strip_prefix("sm_").and_then(|number| number.parse().ok());
        match (lowercase.as_str(), sm) {
            ("cpu", _) => CpuLevel::host().map(Self::Cpu),
            ("x86-64-v3", _) => Ok(Self::Cpu(CpuLevel::Avx2)),
            ("x86-64-v4", _) => Ok(Self::Cpu(CpuLevel::Avx512)),
            (_, Some(sm @ OLDEST_SM..)) => Ok(Self::Cuda { sm }),
            _ => Err(Error::Unsupported(format!(
                "expected cpu, x86-64-v3, x86-64-v4, or sm_{OLDEST_SM} or later, got `{name}`"
            ))),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(level) => f.write_str(level.name()),
            Self::Cuda { sm } => write!(f, "sm_{sm}"),
        }
    }
}
