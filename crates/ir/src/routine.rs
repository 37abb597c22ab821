//! A graph with control flow, as a tree of steps around straight-line *blocks*. Each block is a
//! graph of its own, with its own plans. Nothing here knows a device.

mod display;
mod walk;

use std::sync::Arc;

use crate::{Requirement, Results, Signature};

pub use walk::Machine;

#[derive(Clone, Debug)]
pub struct Routine {
    /// Its outputs may have computed dims.
    pub signature: Signature,
    pub body: Body,
}

/// Its tensors are numbered *slots*: first its parameters, and then the results of each step.
#[derive(Clone, Debug, Default)]
pub struct Body {
    pub steps: Vec<Step>,
    pub results: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    pub operands: Vec<usize>,
    /// The slots that nothing reads after this step.
    pub spent: Vec<usize>,
    /// Names a branch, a loop or a size in messages.
    pub label: String,
}

/// But for the first two, each is the [`crate::Control`] op of its name. A count or a condition may
/// have any rank.
#[derive(Clone, Debug)]
pub enum Action {
    Call(Call),
    Require(Requirement),
    Size(Arc<str>),
    Seed,
    If { branches: [Body; 2], results: Results },
    While { body: Body, carries: usize, results: Results },
}

/// Runs a block. The names are those of its inputs and outputs.
#[derive(Clone, Debug)]
pub struct Call {
    pub block: usize,
    pub inputs: Vec<String>,
    /// Further inputs, of type `bool[0, dim]`, which tell it the dims that no other input has as an axis.
    pub witnesses: Vec<(String, Arc<str>)>,
    pub outputs: Vec<String>,
}

impl Action {
    pub fn result_count(&self) -> usize {
        match self {
            Self::Call(call) => call.outputs.len(),
            Self::Require(_) | Self::Size(_) => 0,
            Self::Seed => 1,
            Self::If { results, .. } | Self::While { results, .. } => results.types.len(),
        }
    }

    pub fn bodies(&self) -> &[Body] {
        match self {
            Self::Call(_) | Self::Require(_) | Self::Size(_) | Self::Seed => &[],
            Self::If { branches, .. } => branches,
            Self::While { body, .. } => std::slice::from_ref(body),
        }
    }
}

impl Body {
    /// Whether any action, at any depth, passes `test`.
    pub fn any(&self, test: &impl Fn(&Action) -> bool) -> bool {
        let mut actions = self.steps.iter().map(|step| &step.action);
        actions.any(|action| test(action) || action.bodies().iter().any(|body| body.any(test)))
    }
}
