use std::path::PathBuf;

use clap::Args;

use super::arguments::ModelArguments;
use crate::Result;

#[derive(Args)]
pub struct Grad {
    #[command(flatten)]
    source: ModelArguments,
    /// Inputs or weights, by name or by glob
    #[arg(long, value_name = "A,B", value_delimiter = ',', required = true)]
    wrt: Vec<String>,
    /// The output to differentiate [default: the first]
    #[arg(long, value_name = "OUTPUT")]
    of: Option<String>,
    /// What the names of the new outputs begin with
    #[arg(long, default_value = "grad_")]
    prefix: String,
    /// Where to save the graph; large weights go in a safetensors file beside it
    #[arg(short, long, value_name = "OUT.gf")]
    output: PathBuf,
}

impl Grad {
    pub fn execute(self) -> Result<String> {
        self.source.ensure_spared_by(&self.output, None)?;
        self.source.ensure_spared_by(&crate::weights_beside(&self.output), None)?;
        let model = self.source.load()?;
        let of = self.of.as_deref().map_or_else(|| model.default_output(), Ok)?;
        model.grad(of, &self.wrt, &self.prefix)?.save(&self.output)?;
        Ok(String::new())
    }
}
