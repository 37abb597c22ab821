//! Facts about open dims that cannot be proved, and so are checked in each run, as soon as
//! their dims have values.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;

use crate::{Bindings, Dim, Graph, NodeId, Result, ensure, invalid};

/// Two dims that must be equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub left: Dim,
    pub right: Dim,
    /// The rule that a run breaks if they differ.
    pub reason: String,
}

impl Requirement {
    /// `None` if the dims are provably equal, and an error if they provably differ.
    pub fn unless_proved(left: &Dim, right: &Dim, reason: impl ToString) -> Result<Option<Self>> {
        let (low, high) = (left - right).range();
        ensure!(low <= 0 && high >= 0, "{}: got {left} and {right}", reason.to_string());
        Ok((low != high).then(|| Self {
            left: left.clone(),
            right: right.clone(),
            reason: reason.to_string(),
        }))
    }

    /// The names of the dims in it.
    pub fn symbols(&self) -> BTreeSet<Arc<str>> {
        &self.left.symbols() | &self.right.symbols()
    }

    pub fn holds(&self, bindings: &Bindings) -> bool {
        self.left.evaluate(bindings).is_some_and(|left| self.right.evaluate(bindings) == Some(left))
    }

    pub fn check(&self, bindings: &Bindings) -> Result<()> {
        let Self { left, right, reason } = self;
        let values = left.evaluate(bindings).zip(right.evaluate(bindings));
        let (a, b) = values.ok_or_else(|| invalid!("{reason}: {left} or {right} overflows"))?;
        ensure!(a == b, "{reason}: got {a} and {b}, with {}", self.symbol_values(bindings));
        Ok(())
    }

    fn symbol_values(&self, bindings: &Bindings) -> String {
        let names = self.symbols();
        let used = bindings.iter().filter(|(name, _)| names.contains(*name));
        used.map(|(name, value)| format!("{name} = {value}")).join(", ")
    }
}

impl Graph {
    /// The stated requirements, and those of every op. An op that nothing uses has none on a computed
    /// dim, since that may never be computed.
    pub fn all_requirements(&self) -> Result<Vec<Requirement>> {
        let computed = self.computed_dims();
        let live = (!computed.is_empty()).then(|| self.live_nodes());
        let counts = |(id, each): &&(NodeId, Requirement)| {
            live.as_ref()
                .is_none_or(|live| live[id.index()] || each.symbols().is_disjoint(&computed))
        };
        let implied = self.implied.iter().filter(counts).map(|(id, each)| Requirement {
            reason: format!("{}: {}", self.describe(*id), each.reason),
            ..each.clone()
        });
        let all = self.requirements.iter().cloned().chain(implied);
        Ok(all.unique_by(|each| (each.left.clone(), each.right.clone())).collect())
    }
}
