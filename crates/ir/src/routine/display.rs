//! A routine as text, with `%n` for each slot of a body.

use std::fmt;

use itertools::Itertools;

use super::{Action, Body, Routine};
use crate::text::spelling::Name;

impl fmt::Display for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs = self.signature.inputs.iter().enumerate();
        let inputs = inputs.map(|(slot, (name, ty))| format!("%{slot} = {}: {ty}", Name(name)));
        writeln!(f, "routine({}) {{", inputs.format(", "))?;
        self.body.write(f, self.signature.inputs.len(), 1)?;
        writeln!(f, "}}")
    }
}

impl Body {
    fn write(&self, f: &mut fmt::Formatter<'_>, mut next: usize, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for step in &self.steps {
            let results = next..next + step.action.result_count();
            next = results.end;
            let equals = if results.is_empty() { "" } else { " = " };
            write!(f, "{indent}{}{equals}", slots(results))?;
            let operands = slots(step.operands.iter().copied());
            match &step.action {
                Action::Call(call) => write!(f, "block {}({operands})", call.block),
                Action::Require(it) => write!(f, "require {} == {}", it.left, it.right),
                Action::Size(name) => write!(f, "{} = size({operands})", Name(name)),
                Action::Seed => write!(f, "seed()"),
                Action::If { .. } => write!(f, "if({operands})"),
                Action::While { .. } => write!(f, "while({operands})"),
            }?;
            for (position, body) in step.action.bodies().iter().enumerate() {
                writeln!(f, "{} {{", if position == 0 { "" } else { " else" })?;
                body.write(f, step.operands.len().saturating_sub(1), depth + 1)?;
                write!(f, "{indent}}}")?;
            }
            writeln!(f)?;
        }
        writeln!(f, "{indent}return {}", slots(self.results.iter().copied()))
    }
}

fn slots(numbers: impl Iterator<Item = usize>) -> String {
    numbers.map(|slot| format!("%{slot}")).join(", ")
}
