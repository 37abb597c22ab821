//! A plan as text, for people.

use std::fmt;

use itertools::Itertools;

use super::{Buffer, Plan, PlannedCheck, Storage};
use crate::text::spelling::{Name, Text};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(setup) = &self.setup {
            setup.to_string().lines().try_for_each(|line| writeln!(f, "setup {line}"))?;
        }
        for each in &self.signature.requirements {
            writeln!(f, "require {} == {}", each.left, each.right)?;
        }
        for (position, Buffer { dtype, elements, storage }) in self.buffers.iter().enumerate() {
            write!(f, "b{position}: {dtype}[{elements}] = ")?;
            match storage {
                Storage::Input(at) => writeln!(f, "input {}", Name(&self.signature.inputs[*at].0)),
                Storage::Output(at) => {
                    writeln!(f, "output {}", Name(&self.signature.outputs[*at].0))
                }
                Storage::Constant(_) => writeln!(f, "constant"),
                Storage::Kept(at) => writeln!(f, "output {at} of the setup"),
                Storage::Workspace { launches } => {
                    writeln!(f, "workspace of launches {} to {}", launches.start(), launches.end())
                }
                Storage::Scratch { launch } => writeln!(f, "scratch of launch {launch}"),
                Storage::Failures => writeln!(f, "failures"),
            }?;
        }
        for (position, launch) in self.launches.iter().enumerate() {
            let buffers = launch.buffers.iter().map(|buffer| format!("b{}", buffer.0));
            let arguments = buffers.chain(launch.sizes.iter().map(ToString::to_string)).join(", ");
            write!(f, "launch {position}: kernel_{}({arguments})", launch.kernel)?;
            write!(f, " tasks={}", launch.tasks)?;
            if launch.threads != 1 {
                write!(f, " threads={}", launch.threads)?;
            }
            writeln!(f, " {}", Text(&launch.label))?;
        }
        self.checks.iter().try_for_each(|PlannedCheck { check, shape }| {
            writeln!(f, "check {shape:?} {}", Text(&check.message))
        })
    }
}
