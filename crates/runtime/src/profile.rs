//! What a run tells of each launch.

use std::sync::Arc;
use std::time::Duration;

use gradfuse_ir::plan::Plan;
use gradfuse_ir::{Bindings, Dim, Result, Tensors};

use crate::cuda::L2;
use crate::layout::count;
use crate::repeats::{for_each_turn, greatest};
use crate::variants::Variant;
use crate::{Program, Traffic};

/// What one launch did, and what it took. For one that is repeated, that is over all its turns.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LaunchProfile {
    /// `None` on the simulator.
    pub time: Option<Duration>,
    /// Only on the simulator.
    pub traffic: Option<Traffic>,
    /// The parts that can run at once. On a GPU they are blocks. The independent tiles of a
    /// repeat count too, if they are more.
    pub tasks: u64,
    /// `None` for a program that was saved in version 1 of the format.
    pub work: Option<LaunchWork>,
}

/// The least that a launch must do at one run's sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaunchWork {
    /// Arithmetic on floats. A fused multiply-add counts as two, and any function as one.
    pub flops: u64,
    /// What it reads and writes, each element once.
    pub bytes: u64,
}

impl Program {
    /// What each launch of a run computes, in order. With control flow, only a run can tell.
    pub fn launches(&self) -> impl ExactSizeIterator<Item = &str> {
        let plan = self.first.as_ref().and_then(|it| it.plan());
        plan.map_or(&[][..], |it| &it.launches).iter().map(|launch| launch.label.as_str())
    }

    /// Like [`Self::launches`], for the variant that a run on these inputs takes. With control flow
    /// it runs, and lists once each launch that it comes to.
    pub fn launches_for(&self, inputs: &Tensors) -> Result<Vec<String>> {
        let labels = |_: &_, plan: &Plan, _: &_| {
            Ok(plan.launches.iter().map(|it| it.label.clone()).collect())
        };
        let labels: Vec<Vec<_>> = self.for_each_plan(inputs, labels, |_, _| ())?;
        Ok(labels.concat())
    }

    /// Runs, and measures each of [`Self::launches_for`].
    pub fn profile(&self, inputs: &Tensors) -> Result<Vec<LaunchProfile>> {
        self.profile_from(L2::Warm, inputs)
    }

    /// `l2` holds for each launch on a GPU.
    #[doc(hidden)]
    pub fn profile_from(&self, l2: L2, inputs: &Tensors) -> Result<Vec<LaunchProfile>> {
        let measure = |variant: &Variant, plan: &Plan, inputs: &Tensors| {
            let measured = match variant {
                Variant::Host(program) => {
                    program.profile(inputs, self.threads())?.into_iter().map(Into::into).collect()
                }
                Variant::Gpu(program) => program.profile_from(l2, inputs)?,
                Variant::Routine(_) => unreachable!("it has a plan"),
            };
            let (bindings, launches) =
                (plan.signature.bind(inputs)?, measured.into_iter().enumerate());
            launches.map(|(at, profile)| profile.of_launch(plan, at, &bindings)).collect()
        };
        let add = |all: &mut Vec<LaunchProfile>, turn: Vec<LaunchProfile>| {
            all.iter_mut().zip(turn).for_each(|(all, turn)| all.add(turn));
        };
        Ok(self.for_each_plan(inputs, measure, add)?.concat())
    }

    /// The memory that a run needs besides its inputs, weights and outputs. With control flow it
    /// runs, and gives the most that any block needs besides its own.
    pub fn workspace_bytes(&self, inputs: &Tensors) -> Result<usize> {
        let bytes = |variant: &Variant, _: &_, inputs: &_| match variant {
            Variant::Host(program) => program.workspace_bytes(inputs, self.threads()),
            Variant::Gpu(program) => program.workspace_bytes(inputs),
            Variant::Routine(_) => unreachable!("it has a plan"),
        };
        let all = self.for_each_plan(inputs, bytes, |most, own| *most = own.max(*most))?;
        Ok(all.into_iter().max().unwrap_or(0))
    }

    /// What `ask` says of each plan that a run takes, in order. `merge` adds a plan's later turns.
    fn for_each_plan<T>(
        &self,
        inputs: &Tensors,
        ask: impl Fn(&Variant, &Plan, &Tensors) -> Result<T>,
        merge: impl Fn(&mut T, T),
    ) -> Result<Vec<T>> {
        let mut answers: Vec<(Arc<Variant>, T)> = Vec::new();
        let mut visit = |variant: &Arc<Variant>, inputs: &Tensors| {
            let answer = ask(variant, variant.plan().expect("a block is one plan"), inputs)?;
            match answers.iter_mut().find(|(known, _)| Arc::ptr_eq(known, variant)) {
                Some((_, earlier)) => merge(earlier, answer),
                None => answers.push((variant.clone(), answer)),
            }
            Ok(())
        };
        let (variant, processor) = (self.select(inputs)?, &self.processor);
        match &*variant {
            Variant::Routine(loaded) => {
                _ = loaded.run(inputs, processor, |block, inputs| {
                    visit(block, inputs)
                        .and_then(|()| block.run(inputs, processor, processor.threads()))
                })?
            }
            _ => visit(&variant, inputs)?,
        }
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }
}

impl LaunchProfile {
    fn add(&mut self, turn: Self) {
        self.add_turn(turn.time, turn.traffic);
        self.tasks = self.tasks.max(turn.tasks);
        self.work = self
            .work
            .zip(turn.work)
            .map(|(a, b)| LaunchWork { flops: a.flops + b.flops, bytes: a.bytes + b.bytes });
    }

    /// Adds what the plan knows to what was measured.
    fn of_launch(self, plan: &Plan, position: usize, run: &Bindings) -> Result<Self> {
        let launch = &plan.launches[position];
        let total = |dim: &Dim| {
            let Some(repeat) = plan.repeat_of(position) else { return count(dim, run).ok() };
            let mut total = 0;
            for_each_turn(&repeat.turns, run, |it| count(dim, it).map(|own| total += own)).ok()?;
            Some(total)
        };
        let work = launch.work.as_ref().and_then(|work| {
            Some(LaunchWork { flops: total(&work.flops)?, bytes: total(&work.bytes)? })
        });
        let turns = plan.repeat_of(position).map(|repeat| &repeat.turns);
        let strands = turns.map_or(Ok(1), |it| count(&it.count.floor_div(&it.strand), run))?;
        Ok(Self { tasks: greatest(plan, position, &launch.tasks, run)?.max(strands), work, ..self })
    }

    pub(crate) fn add_turn(&mut self, time: Option<Duration>, traffic: Option<Traffic>) {
        self.time = time.map(|own| own + self.time.unwrap_or_default());
        self.traffic = traffic.map(|own| {
            let before = self.traffic.unwrap_or_default();
            Traffic {
                bytes: before.bytes + own.bytes,
                sectors: before.sectors + own.sectors,
                bank_conflicts: before.bank_conflicts + own.bank_conflicts,
                barriers: before.barriers.max(own.barriers),
            }
        });
    }
}

impl From<Duration> for LaunchProfile {
    fn from(time: Duration) -> Self {
        Self { time: Some(time), ..Self::default() }
    }
}
