//! Names for new inputs and outputs that callers find by position.

use std::collections::HashSet;

use gradfuse_ir::Graph;
use itertools::chain;

pub(crate) struct Names(HashSet<String>);

impl Names {
    pub fn of(graph: &Graph) -> Self {
        let mut names = Self::of_weights(graph);
        names.0.extend(chain(graph.inputs(), graph.outputs()).map(|(name, _)| name.into()));
        names
    }

    pub fn of_weights(graph: &Graph) -> Self {
        Self(graph.weights().map(|(name, ..)| name.into()).collect())
    }

    /// `name`, made longer until it is new.
    pub fn fresh(&mut self, mut name: String) -> String {
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}
