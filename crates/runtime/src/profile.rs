//! What a run tells of each launch.

use std::time::Duration;

use gradfuse_ir::plan::Plan;
use gradfuse_ir::{Bindings, Dim, Result};

use crate::Traffic;
use crate::layout::count;
use crate::repeats::{for_each_turn, greatest};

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

impl LaunchProfile {
    /// Adds what the plan knows to what was measured.
    pub(crate) fn of_launch(self, plan: &Plan, position: usize, run: &Bindings) -> Result<Self> {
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
