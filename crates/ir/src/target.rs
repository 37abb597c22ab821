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

/// The x86-64 microarchitecture levels, each with and without VNNI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CpuLevel {
    /// `x86-64-v3`: AVX2, FMA and F16C.
    Avx2,
    /// `x86-64-v3-vnni`: also AVX-VNNI, for products of bytes.
    Avx2Vnni,
    /// `x86-64-v4`.
    Avx512,
    /// `x86-64-v4-vnni`: also AVX-512 VNNI.
    Avx512Vnni,
}

/// The oldest GPUs with independent thread scheduling.
const OLDEST_SM: u32 = 70;

impl CpuLevel {
    const ALL: [Self; 4] = [Self::Avx2, Self::Avx2Vnni, Self::Avx512, Self::Avx512Vnni];

    /// The widest level that this machine runs.
    pub fn host() -> Result<Self> {
        let lacking =
            || Error::Unsupported("host kernels need an x86-64 CPU with AVX2, FMA and F16C".into());
        Self::of_host().last().ok_or_else(lacking)
    }

    /// All that this machine runs.
    #[doc(hidden)]
    pub fn of_host() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|level| level.runs_here())
    }

    fn runs_here(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            macro_rules! has {
                ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
            }
            match self {
                Self::Avx2 => has!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "movbe"),
                Self::Avx2Vnni => Self::Avx2.runs_here() && has!("avxvnni"),
                Self::Avx512 => {
                    Self::Avx2.runs_here()
                        && has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
                }
                Self::Avx512Vnni => Self::Avx512.runs_here() && has!("avx512vnni"),
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    #[doc(hidden)]
    pub fn has_vnni(self) -> bool {
        self != self.without_vnni()
    }

    #[doc(hidden)]
    pub fn without_vnni(self) -> Self {
        match self {
            Self::Avx2 | Self::Avx2Vnni => Self::Avx2,
            Self::Avx512 | Self::Avx512Vnni => Self::Avx512,
        }
    }

    /// Whether any vector instruction can leave out lanes by a mask register.
    #[doc(hidden)]
    pub fn has_mask_registers(self) -> bool {
        self.without_vnni() == Self::Avx512
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Avx2 => "x86-64-v3",
            Self::Avx2Vnni => "x86-64-v3-vnni",
            Self::Avx512 => "x86-64-v4",
            Self::Avx512Vnni => "x86-64-v4-vnni",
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
            (own, _) if let Some(level) = CpuLevel::ALL.into_iter().find(|it| it.name() == own) => {
                Ok(Self::Cpu(level))
            }
            (_, Some(sm @ OLDEST_SM..)) => Ok(Self::Cuda { sm }),
            _ => Err(Error::Unsupported(format!(
                "expected cpu, x86-64-v3, x86-64-v4, one of those with -vnni, or sm_{OLDEST_SM} or later, got `{name}`"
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
