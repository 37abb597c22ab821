//! A program with each kernel's schedule: all that is left to decide once it is fused.

use std::fmt;

use crate::emit::Emitted;
use crate::loop_ir::{Context, LoopKernel, LoopProgram, Printer};
use crate::target::{Backend, MachineModel};
use crate::{gpu, host};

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
    pub fn choose(mut program: LoopProgram, machine: &MachineModel) -> Self {
        let choose_all = |LoopProgram { kernels, context, .. }: &mut LoopProgram| -> Vec<_> {
            let choose = |kernel: &mut LoopKernel| match &machine.backend {
                Backend::Host(host) => Schedule::Host(host::choose(kernel, context, machine, host)),
                Backend::Gpu(gpu) => Schedule::Gpu(gpu::choose(kernel, context, gpu)),
            };
            kernels.iter_mut().map(choose).collect()
        };
        let setup_schedules = program.setup.as_deref_mut().map(choose_all).unwrap_or_default();
        Self { schedules: choose_all(&mut program), setup_schedules, program }
    }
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
