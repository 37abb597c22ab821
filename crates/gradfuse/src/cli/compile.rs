use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;

use super::arguments::{Source, assignment, ensure_distinct};
use super::progress::with_spinner;
use crate::{Error, Result, Stage, Target};

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    source: Source,
    /// cpu, x86-64-v3, x86-64-v4 or sm_NN [default: cpu, or sm_80 for ptx]
    #[arg(long)]
    target: Option<Target>,
    /// Fixes the length of an open dim
    #[arg(long = "dim", value_name = "NAME=LENGTH", value_parser = assignment::<i64>)]
    dims: Vec<(String, i64)>,
    /// The stage to print
    #[arg(long, value_name = "STAGE", ignore_case = true, value_parser = stage())]
    emit: Option<Stage>,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn stage() -> impl TypedValueParser<Value = Stage> {
    PossibleValuesParser::new(Stage::VARIANTS).try_map(|name| name.parse::<Stage>())
}

impl Compile {
    pub fn execute(self) -> Result<String> {
        let stage = self.emit.ok_or_else(|| {
            Error::Unsupported(format!(
                "compiled .gfx programs cannot be saved yet; give --emit with one of {}",
                Stage::VARIANTS.join(", ")
            ))
        })?;
        ensure_distinct("--dim", &self.dims)?;
        let mut model = self.source.load()?;
        if !self.dims.is_empty() {
            let lengths = self.dims.into_iter().map(|(name, length)| (name.into(), length));
            model = model.with_dims(&lengths.collect())?;
        }
        with_spinner(|_| match self.output {
            Some(path) => model.emit_to(path, stage, self.target).map(|()| String::new()),
            None => model.emit(stage, self.target),
        })
    }
}
