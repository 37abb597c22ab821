//! Runs LLVM: a module of kernels, the passes over it, and its output.

use std::sync::Once;

use gradfuse_ir::kernel::Kernel;
use gradfuse_ir::{Error, Result, Target, invalid};
use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::support::LLVMString;
use inkwell::targets::{self, CodeModel, FileType, RelocMode, TargetMachine, TargetTriple};

use crate::{cpu, nvptx};

/// Kernels arrive vectorised and unrolled, so these only tidy up. None of them makes a library
/// call out of a loop. Without its option, instcombine ends the process if one round is too few.
const PASSES: &str = "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,\
                      simplifycfg,loop-mssa(licm),early-cse)";

/// How LLVM names a machine.
pub struct Processor {
    pub triple: &'static str,
    pub name: String,
    pub features: &'static str,
}

/// An optimised module.
pub struct Unit<'ctx> {
    module: Module<'ctx>,
    machine: TargetMachine,
}

impl<'ctx> Unit<'ctx> {
    /// Translates kernels, each with the number in its name.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn new<'k>(
        context: &'ctx Context,
        target: Target,
        kernels: impl IntoIterator<Item = (usize, &'k Kernel)>,
    ) -> Result<Self> {
        let machine = target_machine(&match target {
            Target::Cpu(level) => cpu::processor(level),
            Target::Cuda { sm } => nvptx::processor(sm)?,
            _ => unreachable!("there is no back end for {target}"),
        })?;
        let module = context.create_module("gradfuse");
        module.set_triple(&machine.get_triple());
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        for (number, kernel) in kernels {
            let name = format!("kernel_{number}");
            match target {
                Target::Cpu(level) => cpu::define(context, &module, &name, kernel, level),
                Target::Cuda { sm } => nvptx::define(context, &module, &name, kernel, sm),
                _ => unreachable!("there is no back end for {target}"),
            }
            .map_err(|error| error.context(name))?;
        }
        module.verify().map_err(refusal)?;
        module.run_passes(PASSES, &machine, PassBuilderOptions::create()).map_err(refusal)?;
        Ok(Self { module, machine })
    }

    pub fn text(&self) -> String {
        self.module.print_to_string().to_string()
    }

    pub fn output(self, format: FileType) -> Result<Vec<u8>> {
        let buffer = self.machine.write_to_memory_buffer(&self.module, format).map_err(refusal)?;
        Ok(buffer.as_slice().to_vec())
    }
}

fn target_machine(processor: &Processor) -> Result<TargetMachine> {
    static REGISTER_TARGETS: Once = Once::new();
    REGISTER_TARGETS.call_once(|| {
        targets::Target::initialize_x86(&Default::default());
        targets::Target::initialize_nvptx(&Default::default());
    });
    let triple = TargetTriple::create(processor.triple);
    let machine = targets::Target::from_triple(&triple).map_err(refusal)?.create_target_machine(
        &triple,
        &processor.name,
        processor.features,
        OptimizationLevel::Default,
        RelocMode::PIC,
        CodeModel::Small,
    );
    machine.ok_or_else(|| Error::Unsupported(format!("LLVM cannot target {}", processor.name)))
}

fn refusal(message: LLVMString) -> Error {
    invalid!("LLVM refused the kernels: {}", message.to_string())
}
