use std::path::PathBuf;

use clap::Args;
use itertools::Itertools;

use super::arguments::{Job, Repeat};
use crate::{DType, Result, Scalar, Tensor};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    repeat: Repeat,
    /// Where to save the outputs [default: print the start of each]
    #[arg(short, long, value_name = "OUT.safetensors")]
    output: Option<PathBuf>,
}

impl Run {
    pub fn execute(self) -> Result<String> {
        self.output.iter().try_for_each(|output| self.job.ensure_spared_by(output))?;
        let (options, inputs) = (self.job.options()?, self.job.read_inputs()?);
        let program = self.job.program(&options, &inputs)?;
        let inputs = inputs.into_seeded(program.is_random());
        let outputs = self.repeat.run(&program, options.device, &inputs)?;
        if let Some(path) = self.output {
            return crate::write_safetensors(path, &outputs).map(|()| String::new());
        }
        let names = program.outputs().map(|(name, _)| name);
        Ok(names.map(|name| format!("{name}: {}\n", preview(&outputs[name]))).collect())
    }
}

/// The type and the first values, with no more digits than the dtype has.
fn preview(tensor: &Tensor) -> String {
    const SHOWN: usize = 8;
    let spell = |value: Scalar| match tensor.dtype() {
        DType::F16 | DType::BF16 | DType::F32 => format!("{:?}", value.as_f64() as f32),
        DType::Bool => value.is_true().to_string(),
        _ => value.to_string(),
    };
    let rest = if tensor.len() > SHOWN { ", ..." } else { "" };
    format!("{} [{}{rest}]", tensor.ty(), tensor.values().take(SHOWN).map(spell).join(", "))
}
