//! Names for new inputs and outputs that callers find by position.

use std::collections::HashSet;

use gradfuse_ir::Graph;
use itertools::chain;

use super::variables;

pub(super) struct Names(HashSet<String>);

impl Names {
    pub fn of(graph: &Graph) -> Self {
        Self(chain(variables(graph), graph.outputs()).map(|(name, _)| name.into()).collect())
    }

    /// `name`, made longer until it is new.
    pub fn fresh(&mut self, mut name: String) -> String {
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}
