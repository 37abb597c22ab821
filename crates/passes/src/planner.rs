//! Schedules the kernels of a program, collects their launches, and finds how long each buffer lives.

use gradfuse_ir::kernel::Kernel;
use gradfuse_ir::plan::{Buffer, BufferId, Launch, Plan, Storage};
use gradfuse_ir::{Signature, Target};
use indexmap::{IndexMap, IndexSet};

use crate::fuse::Fused;
use crate::in_place::allow_in_place;
use crate::loops::{self, Context, Role};
use crate::schedule::{Scheduled, schedule, scratch_stride};

pub(crate) struct Planner {
    target: Target,
    keeps_subnormals: bool,
    /// Launches whose kernels are alike share one.
    kernels: IndexSet<Kernel>,
}

impl Planner {
    pub fn new(target: Target) -> Self {
        Self { target, keeps_subnormals: false, kernels: IndexSet::new() }
    }

    /// The kernels that are planned from now on never flush.
    pub fn keep_subnormals(&mut self) {
        self.keeps_subnormals = true;
    }

    pub fn plan(
        &mut self,
        mut fused: Vec<Fused>,
        mut context: Context,
        signature: Signature,
    ) -> Plan {
        let in_place = allow_in_place(&mut fused, &context, &signature);
        // The first and the last launch of each buffer that has any.
        let mut lives: IndexMap<BufferId, (usize, usize)> = IndexMap::new();
        let mut launches = Vec::new();
        let scheduled = fused.into_iter().flat_map(|mut fused| {
            let launches = schedule(&mut fused, &mut context, self.target);
            launches.into_iter().zip(std::iter::repeat(fused.label))
        });
        for (now, (Scheduled { mut kernel, buffers, sizes, tasks }, label)) in scheduled.enumerate()
        {
            kernel.keeps_subnormals |= self.keeps_subnormals;
            let renumbered = buffers.into_iter().map(|buffer| {
                let entry = lives.entry(buffer);
                let id = BufferId(entry.index() as u32);
                entry.or_insert((now, now)).1 = now;
                id
            });
            launches.push(Launch {
                label,
                buffers: renumbered.collect(),
                sizes,
                tasks,
                threads: kernel.threads,
                work: None,
                kernel: self.kernels.insert_full(kernel).0,
            });
        }
        let buffers =
            lives.into_iter().map(|(id, life)| planned(context.buffer(id), life)).collect();
        Plan { setup: None, signature, buffers, launches, checks: context.checks, in_place }
    }

    pub fn into_kernels(self) -> Vec<Kernel> {
        self.kernels.into_iter().collect()
    }
}

fn planned(buffer: &loops::Buffer, (first, last): (usize, usize)) -> Buffer {
    let storage = match &buffer.role {
        Role::Input(position) => Storage::Input(*position),
        Role::Output(position) => Storage::Output(*position),
        Role::Constant(tensor) => Storage::Constant(tensor.clone()),
        Role::Kept(position) => Storage::Kept(*position),
        Role::Temporary => Storage::Workspace { launches: first..=last },
        Role::Scratch => Storage::Scratch { launch: first },
        Role::Failures => Storage::Failures,
        Role::Forwarded => unreachable!("a forwarded value is no argument"),
    };
    let elements =
        if buffer.role == Role::Scratch { scratch_stride(buffer) } else { buffer.elements() };
    Buffer { dtype: buffer.dtype, elements, storage }
}
