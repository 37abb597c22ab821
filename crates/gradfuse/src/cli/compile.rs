use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gradfuse_ir::invalid;
use strum::VariantNames;

use super::arguments::{ModelArguments, Schedule, assignment, lengths};
use super::progress::with_spinner;
use crate::ensure_fit_for_program;
use crate::{Model, Result, Stage, Target, pass_names};

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    source: ModelArguments,
    /// cpu, x86-64-v3[-vnni], x86-64-v4[-vnni] or sm_NN [default: cpu, or sm_80 for ptx and tuning]
    #[arg(long)]
    target: Option<Target>,
    /// Says how long an open dim is likely to be; other lengths still run
    #[arg(long = "hint", value_name = "NAME=LENGTH", value_parser = assignment::<i64>)]
    hints: Vec<(String, i64)>,
    /// Lets a GPU from sm_80 on round the f32 operands of products to TF32
    #[arg(long)]
    tf32: bool,
    #[command(flatten)]
    schedule: Schedule,
    /// Prints this stage in place of saving a program
    #[arg(long, value_name = "STAGE", ignore_case = true, value_parser = stage())]
    emit: Option<Stage>,
    /// Prints the graph or the loop IR as this pass leaves it
    #[arg(long, value_name = "PASS", ignore_case = true, conflicts_with_all = ["emit", "output"])]
    #[arg(value_parser = PossibleValuesParser::new(pass_names()))]
    emit_after: Option<String>,
    /// The .gfx program to save, or with --emit where to write [default: standard output]
    #[arg(short, long, value_name = "FILE", required_unless_present_any = ["emit", "emit_after"])]
    output: Option<PathBuf>,
}

fn stage() -> impl TypedValueParser<Value = Stage> {
    PossibleValuesParser::new(Stage::VARIANTS).try_map(|name| name.parse::<Stage>())
}

impl Compile {
    pub fn execute(self) -> Result<String> {
        let hints = lengths("--hint", &self.hints)?;
        let prepared =
            |model: Model| self.schedule.applied_to(model.with_hints(&hints)?.with_tf32(self.tf32));
        if let Some(pass) = &self.emit_after {
            let model = prepared(self.source.load()?)?;
            return with_spinner(|_| model.emit_after(pass, self.target));
        }
        let schedule = self.schedule.path.as_deref();
        self.output.iter().try_for_each(|output| self.source.ensure_spared_by(output, schedule))?;
        let model = prepared(match self.emit {
            Some(_) => self.source.load()?,
            None => self.source.load_to_run()?,
        })?;
        with_spinner(|report| match (self.emit, self.output) {
            (Some(stage), None) => model.emit(stage, self.target),
            (Some(stage), Some(path)) => {
                model.emit_to(path, stage, self.target).map(|()| "".into())
            }
            (None, Some(path)) => {
                let hint = |error| invalid!("{error}; to write a stage as text, give --emit");
                ensure_fit_for_program(&path).map_err(hint)?;
                model.compile_to_reporting(&path, self.target, report).map(|()| "".into())
            }
            (None, None) => unreachable!("one of the flags is required"),
        })
    }
}
