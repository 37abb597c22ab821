//! What a run tells of each launch.

use std::time::Duration;

use gradfuse_ir::plan::Launch;
use gradfuse_ir::{Bindings, Dim};

use crate::Traffic;

/// What one launch did, and what it took.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LaunchProfile {
    /// `None` on the simulator.
    pub time: Option<Duration>,
    /// Only on the simulator.
    pub traffic: Option<Traffic>,
    /// The parts that can run at once. On a GPU they are blocks.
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
    pub(crate) fn of_launch(self, launch: &Launch, bindings: &Bindings) -> Self {
        let count = |dim: &Dim| dim.evaluate(bindings).map(|count| count.max(0) as u64);
        let work = launch.work.as_ref().and_then(|work| {
            Some(LaunchWork { flops: count(&work.flops)?, bytes: count(&work.bytes)? })
        });
        Self { tasks: count(&launch.tasks).unwrap_or(0), work, ..self }
    }
}

impl From<Duration> for LaunchProfile {
    fn from(time: Duration) -> Self {
        Self { time: Some(time), ..Self::default() }
    }
}
