use std::path::PathBuf;

use clap::Args;

use crate::Result;

#[derive(Args)]
pub struct Inspect {
    /// A .gf, .onnx or .gfx file
    model: PathBuf,
}

impl Inspect {
    pub fn execute(self) -> Result<String> {
        crate::inspect(self.model)
    }
}
