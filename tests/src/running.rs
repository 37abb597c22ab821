//! Compiles and runs models the way every test does.

use std::num::NonZeroUsize;

use gradfuse::{
    Bindings, CpuLevel, Device, LoadOptions, Model, Options, Program, Result, Target, Tensors,
};
use gradfuse_ir::ensure;
use gradfuse_passes::{Hinting, Lowered, Settings, SizeClasses, lower};
use gradfuse_runtime::Processor;
use gradfuse_runtime::guard_pages::{GuardedEnd, GuardedProgram};
use gradfuse_runtime::image::{Compiled, MachineCode};

const SIMULATED_SM: u32 = 80;
pub const SIMULATOR: Target = Target::Cuda { sm: SIMULATED_SM };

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

/// One plan alone, which is for [`SIMULATOR`].
pub fn plan_on_simulator(Lowered { plan, kernels }: Lowered) -> Result<Program> {
    let modules = gradfuse_codegen::ptx(&kernels, SIMULATED_SM, &|| ())?;
    let compiled = Compiled { plan, code: MachineCode::Ptx { sm: SIMULATED_SM, modules } };
    Program::new(compiled.into(), Processor::open(Device::CudaSim.into())?)
}

/// The general plan with all of `runs`, and the plan of each other size class with its own. Small
/// tests would otherwise never meet the general one.
pub fn plans<'r, R>(
    model: &Model,
    target: Target,
    runs: &'r [R],
    lengths: impl Fn(&R) -> &Bindings,
) -> Result<Vec<(Settings, Vec<&'r R>)>> {
    let classes = SizeClasses::of(model.graph(), target, &Bindings::new(), Hinting::Plan)?;
    let mut plans = vec![(Settings::from(target), runs.iter().collect::<Vec<_>>())];
    for run in runs {
        let sizes = classes.at(lengths(run)).1;
        match plans.iter().position(|(settings, _)| settings.sizes == sizes) {
            Some(0) => {}
            Some(known) => plans[known].1.push(run),
            None => plans.push((Settings { sizes, ..target.into() }, vec![run])),
        }
    }
    Ok(plans)
}

/// The widest level with VNNI that [`OnHost`] runs here.
pub fn vnni_level() -> CpuLevel {
    CpuLevel::of_host().filter(|level| level.has_vnni()).last().unwrap_or(CpuLevel::Avx2Vnni)
}

impl OnHost {
    /// On a CPU with no VNNI, plain arithmetic stands in for its one instruction.
    pub fn new(Lowered { plan, kernels }: Lowered, level: CpuLevel) -> Result<Self> {
        let level = CpuLevel::of_host().find(|&it| it == level).unwrap_or(level.without_vnni());
        let objects = gradfuse_codegen::objects(&kernels, level, &|| ())?;
        let guarded = GuardedProgram::load(plan.clone(), &objects)?;
        let code = MachineCode::Objects { level, objects };
        let mut options = LoadOptions::from(Device::Cpu);
        options.threads = Some(NonZeroUsize::MIN);
        let image = Compiled { plan, code }.into();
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
