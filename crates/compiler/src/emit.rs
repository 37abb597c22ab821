//! Shows a model at each stage of compilation.

use std::path::Path;

use gradfuse_ir::{CpuLevel, Graph, Result, Target, invalid, text};
pub use gradfuse_passes::pass_names;
use gradfuse_passes::{
    Settings, decompose, dump_after, dump_loops, dump_schedule, lower, optimize,
};
use itertools::{Itertools, chain};
use strum::{Display, EnumString, VariantNames};

use crate::{Model, files};

const DEFAULT_GPU: Target = Target::Cuda { sm: 80 };

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[non_exhaustive]
pub enum Stage {
    /// The graph as it was read, in the text format.
    Graph,
    /// The graph with each composite op replaced by its definition.
    Primitives,
    /// The graph after the rewrites and the choice of layouts.
    Optimized,
    /// The fused kernels in the loop IR.
    Loops,
    /// What is chosen for each of those: tiles, vectors, packing and threads.
    Schedule,
    /// The launches and their kernels.
    Kernels,
    Llvm,
    Asm,
    /// One PTX module with all the kernels.
    Ptx,
    /// The graph as it was read, for Graphviz.
    Dot,
    /// The choices of a GPU's matrix products that `--schedule` can override, as JSON.
    Tuning,
}

impl Model {
    /// The text of one stage, for the likeliest class of size. The default target is this machine's
    /// CPU, or `sm_80` for a stage that needs a GPU.
    pub fn emit(&self, stage: Stage, target: Option<Target>) -> Result<String> {
        let graph = self.general()?;
        let target = || match (stage, target) {
            (Stage::Ptx | Stage::Tuning, None) => Ok(DEFAULT_GPU),
            (Stage::Ptx | Stage::Tuning, Some(cpu @ Target::Cpu(_))) => {
                Err(invalid!("{stage} needs a GPU target such as {DEFAULT_GPU}, got the CPU {cpu}"))
            }
            (_, Some(target)) => Ok(target),
            (_, None) => CpuLevel::host().map(Target::Cpu),
        };
        let each =
            |print: fn(&Graph, Settings) -> Result<String>| self.print_blocks(target()?, print);
        let kernels = || {
            let blocks = self.outlined()?.map_or_else(|| vec![self.clone()], |(_, blocks)| blocks);
            let own =
                |block: &Self| Ok(lower(block.graph(), block.first_settings(target()?)?)?.kernels);
            blocks.iter().map(own).flatten_ok().collect::<Result<Vec<_>>>()
        };
        Ok(match stage {
            Stage::Graph => text::print(graph),
            Stage::Primitives => text::print(&decompose(graph)?),
            Stage::Optimized => {
                each(|graph, settings| Ok(text::print(&optimize(graph, settings)?)))?
            }
            Stage::Loops => each(dump_loops)?,
            Stage::Schedule => each(dump_schedule)?,
            Stage::Kernels => each(|graph, settings| Ok(lower(graph, settings)?.to_string()))?,
            Stage::Llvm => gradfuse_codegen::llvm_ir(&kernels()?, target()?)?,
            Stage::Asm | Stage::Ptx => gradfuse_codegen::assembly(&kernels()?, target()?)?,
            Stage::Dot => gradfuse_ir::dot(graph),
            Stage::Tuning => self.tuning_for(target()?)?.to_string(),
        })
    }

    /// The graph or the loop IR as one pass leaves it. The passes, which [`pass_names`] lists, may
    /// change in any release.
    pub fn emit_after(&self, pass: &str, target: Option<Target>) -> Result<String> {
        let target = target.map_or_else(|| CpuLevel::host().map(Target::Cpu), Ok)?;
        self.print_blocks(target, |graph, settings| dump_after(graph, settings, pass))
    }

    /// With control flow, that is the routine, and then each of its blocks under its number.
    fn print_blocks(
        &self,
        target: Target,
        print: impl Fn(&Graph, Settings) -> Result<String>,
    ) -> Result<String> {
        let own = |model: &Self| print(model.general()?, model.first_settings(target)?);
        let Some((routine, blocks)) = self.outlined()? else { return own(self) };
        let titled = |(number, block)| Ok(format!("\n# block {number}\n{}", own(block)?));
        chain([Ok(routine.to_string())], blocks.iter().enumerate().map(titled)).collect()
    }

    pub(crate) fn first_settings(&self, target: Target) -> Result<Settings> {
        self.tuned(self.settings(target, self.first_class(target)?.1))
    }

    /// Writes [`Self::emit`] to a file, whose name must not have another format's extension. A
    /// failure leaves an existing file as it was.
    pub fn emit_to(
        &self,
        path: impl AsRef<Path>,
        stage: Stage,
        target: Option<Target>,
    ) -> Result<()> {
        let text = self.emit(stage, target)?;
        let extensions: &[_] = match (stage, target) {
            (Stage::Graph | Stage::Primitives | Stage::Optimized, _) => &["gf", "txt"],
            (Stage::Llvm, _) => &["ll", "txt"],
            (Stage::Ptx, _) | (Stage::Asm, Some(Target::Cuda { .. })) => {
                &["ptx", "s", "asm", "txt"]
            }
            (Stage::Asm, _) => &["s", "asm", "txt"],
            (Stage::Dot, _) => &["dot", "gv", "txt"],
            (Stage::Tuning, _) => &["json", "txt"],
            (Stage::Loops | Stage::Schedule | Stage::Kernels, _) => &["txt"],
        };
        files::ensure_extension(path.as_ref(), &format!("the stage `{stage}`"), extensions)?;
        files::AtomicFile::new(path.as_ref(), text.into_bytes())?.publish()
    }
}
