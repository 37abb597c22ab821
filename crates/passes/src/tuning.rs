//! The choices of a GPU's GEMMs that a user may override, and the JSON file that holds them.
//!
//! None of them changes the order of a sum, so a tuned program has the bits of the untuned one.

use std::collections::BTreeMap;
use std::fmt;

use gradfuse_ir::{Result, ensure, invalid};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// The GEMMs of one plan, and what tells that plan from any other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tuning {
    /// A digest of its ops and types.
    pub graph: String,
    pub target: String,
    pub tf32: bool,
    /// Lengths of the open dims that lie in its class of size.
    pub sizes: BTreeMap<String, i64>,
    /// One that is left out keeps the compiler's choices.
    pub gemms: Vec<GemmTuning>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GemmTuning {
    /// Its number in the loop IR.
    pub kernel: usize,
    /// That of its launches. It is only for people.
    pub label: String,
    /// Its dtype and lengths.
    pub product: String,
    pub tile_m: u32,
    pub tile_n: u32,
    pub stages: u32,
    pub blocks_per_sm: u32,
}

impl Tuning {
    /// Whether the values suit their kernels is known only when those are scheduled.
    pub fn parse(text: &str) -> Result<Self> {
        let tuning: Self = serde_json::from_str(text)
            .map_err(|error| invalid!("expected what `--emit tuning` writes: {error}"))?;
        let repeated = tuning.gemms.iter().map(|gemm| gemm.kernel).duplicates().next();
        ensure!(repeated.is_none(), "kernel {} is listed twice", repeated.unwrap_or_default());
        Ok(tuning)
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", serde_json::to_string_pretty(self).map_err(|_| fmt::Error)?)
    }
}
