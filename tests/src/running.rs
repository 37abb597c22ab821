//! Compiles and runs models the way every test does.

use std::num::NonZeroUsize;

use gradfuse::{CpuLevel, Device, LoadOptions, Model, Options, Program, Result, Target, Tensors};
use gradfuse_ir::ensure;
use gradfuse_passes::{Lowered, lower};
use gradfuse_runtime::Processor;
use gradfuse_runtime::guard_pages::{GuardedEnd, GuardedProgram};
use gradfuse_runtime::image::{Image, MachineCode};

/// A program for the CPU, whose every run is repeated between guard pages.
pub struct OnHost {
    pub program: Program,
    guarded: GuardedProgram,
}

pub fn compile(model: &Model, level: CpuLevel) -> Result<OnHost> {
    OnHost::new(lower(model.graph(), Target::Cpu(level))?, level)
}

pub fn compile_for_simulator(model: &Model) -> Result<Program> {
    let mut options = Options::default();
    options.device = Device::CudaSim;
    model.compile(&options)
}

impl OnHost {
    pub fn new(Lowered { plan, kernels }: Lowered, level: CpuLevel) -> Result<Self> {
        let objects = gradfuse_codegen::objects(&kernels, level, &|| ())?;
        let guarded = GuardedProgram::load(plan.clone(), &objects)?;
        let code = MachineCode::Objects { level, objects };
        let mut options = LoadOptions::from(Device::Cpu);
        options.threads = Some(NonZeroUsize::MIN);
        let image = Image { plan, code, fixed_inputs: Tensors::new() };
        Ok(Self { program: Program::new(image, Processor::open(options)?)?, guarded })
    }

    pub fn run(&self, inputs: &Tensors) -> Result<Tensors> {
        let guarded = [GuardedEnd::Start, GuardedEnd::End].map(|end| self.guarded.run(inputs, end));
        let usual = self.program.run(inputs);
        for guarded in guarded {
            ensure!(guarded == usual, "guard pages change {usual:?} to {guarded:?}");
        }
        usual
    }

    /// Panics unless 1, 2 and 7 threads give the same bits, or the same error.
    pub fn run_at_each_thread_count(&mut self, inputs: &Tensors) -> Result<Tensors> {
        let [seven, two] = [7, 2].map(|count| {
            self.program.set_threads(NonZeroUsize::new(count).unwrap())?;
            self.program.run(inputs)
        });
        self.program.set_threads(NonZeroUsize::MIN)?;
        let one = self.run(inputs);
        assert!(one == two && one == seven, "threads change the result: {one:?} {two:?} {seven:?}");
        one
    }
}
