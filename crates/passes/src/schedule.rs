//! A program with each kernel's schedule: all that is left to decide once it is fused.

use std::fmt;

use gradfuse_ir::{Result, ensure, invalid};
use itertools::izip;

use crate::emit::Emitted;
use crate::loop_ir::{Context, LoopKernel, LoopProgram, Matmul, Printer, points_of};
use crate::target::{Backend, MachineModel};
use crate::{GemmTuning, gpu, host};

pub(crate) struct ScheduledProgram {
    pub program: LoopProgram,
    /// One for each kernel of the program, and of its setup.
    pub schedules: Vec<Schedule>,
    pub setup_schedules: Vec<Schedule>,
}

pub(crate) enum Schedule {
    Host(host::Schedule),
    Gpu(gpu::Schedule),
}

impl ScheduledProgram {
    /// The setup runs once, so it is never tuned.
    pub fn choose(
        mut program: LoopProgram,
        machine: &MachineModel,
        tuning: &[GemmTuning],
    ) -> Result<Self> {
        tuning.iter().try_for_each(|tuning| ensure_is_for(tuning, &program, machine))?;
        let setup = program.setup.as_deref_mut().map(|setup| choose_all(setup, machine, &[]));
        let setup_schedules = setup.transpose()?.unwrap_or_default();
        Ok(Self { schedules: choose_all(&mut program, machine, tuning)?, setup_schedules, program })
    }

    pub fn gemm_tunings(&self) -> Vec<GemmTuning> {
        let LoopProgram { kernels, context, .. } = &self.program;
        let all = izip!(0.., kernels, &self.schedules).filter_map(|(number, kernel, schedule)| {
            let Schedule::Gpu(gpu::Schedule::Gemm(gemm)) = schedule else { return None };
            Some(GemmTuning {
                kernel: number,
                label: kernel.label(),
                product: describe(kernel.matmul()?, context),
                tile_m: gemm.tile.m,
                tile_n: gemm.tile.n,
                stages: gemm.stages,
                blocks_per_sm: gemm.grid.min_blocks,
            })
        });
        all.collect()
    }
}

fn choose_all(
    LoopProgram { kernels, context, .. }: &mut LoopProgram,
    machine: &MachineModel,
    tuning: &[GemmTuning],
) -> Result<Vec<Schedule>> {
    let choose = |(number, kernel): (usize, &mut LoopKernel)| match &machine.backend {
        Backend::Host(host) => Ok(Schedule::Host(host::choose(kernel, context, machine, host))),
        Backend::Gpu(gpu) => {
            let tuning = tuning.iter().find(|tuning| tuning.kernel == number);
            let schedule = gpu::choose(kernel, context, gpu, tuning).map(Schedule::Gpu);
            schedule.map_err(|error| error.context(format!("the tuning of kernel {number}")))
        }
    };
    kernels.iter_mut().enumerate().map(choose).collect()
}

fn ensure_is_for(tuning: &GemmTuning, program: &LoopProgram, machine: &MachineModel) -> Result<()> {
    let GemmTuning { kernel, product, .. } = tuning;
    let matmul = program.kernels.get(*kernel).and_then(LoopKernel::matmul);
    let matmul = matmul.filter(|_| matches!(machine.backend, Backend::Gpu(_)));
    let matmul = matmul
        .ok_or_else(|| invalid!("the tuning of kernel {kernel}: that is no GEMM on a GPU"))?;
    let own = describe(matmul, &program.context);
    ensure!(
        own == *product,
        "the tuning of kernel {kernel}: it is for `{product}`, and the kernel is `{own}`"
    );
    Ok(())
}

fn describe(matmul: &Matmul, context: &Context) -> String {
    let [batch, m, n, k] = [&matmul.batch, &matmul.m, &matmul.n, &matmul.k].map(|it| points_of(it));
    format!("{}: batch {batch}, M {m}, N {n}, K {k}", context.buffer(matmul.lhs.buffer).dtype)
}

impl Schedule {
    /// The launches of a kernel, in order.
    pub fn emit(&self, kernel: &LoopKernel, context: &Context) -> Vec<Emitted> {
        match self {
            Self::Host(schedule) => vec![host::emit(kernel, schedule, context)],
            Self::Gpu(schedule) => gpu::emit(kernel, schedule, context),
        }
    }
}

impl fmt::Display for ScheduledProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut schedules = self.setup_schedules.iter().chain(&self.schedules);
        f.write_str(&Printer::program(&self.program, &mut |printer, kernel| match schedules
            .next()
            .expect("each kernel has a schedule")
        {
            Schedule::Host(schedule) => schedule.print(kernel, printer),
            Schedule::Gpu(schedule) => schedule.print(kernel, printer),
        }))
    }
}
