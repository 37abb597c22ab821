use std::path::PathBuf;

use clap::Args;
use gradfuse_ir::ensure;

use crate::Result;

#[derive(Args)]
pub struct Inspect {
    /// A .gf, .onnx or .gfx file, or a Paddle model
    model: PathBuf,
}

impl Inspect {
    pub fn execute(self) -> Result<String> {
        let (report, is_stopped) = crate::inspect_with_verdict(&self.model)?;
        super::print(&report)?;
        ensure!(!is_stopped, "{}: it cannot run, for the reasons listed", self.model.display());
        Ok(String::new())
    }
}
