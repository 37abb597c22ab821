//! How a survey goes on past a node that fails.

use std::collections::HashSet;
use std::fmt::Display;

use gradfuse_ir::{Result, Tracer};

use crate::Context;

/// The names of the values that could not be made. A node that reads one is skipped, so that only
/// the first cause is reported.
pub struct Lost<'n>(HashSet<&'n str>);

impl<'n> Lost<'n> {
    pub fn among(inputs: &[(&'n str, Option<Tracer>)]) -> Self {
        Self(inputs.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// Calls `add` unless the node at `place` reads a lost value. If it is skipped or fails, its
    /// `results` are lost too.
    pub fn attempt<'r>(
        &mut self,
        context: &Context,
        place: &dyn Display,
        mut reads: impl Iterator<Item = &'r String>,
        results: &'n [String],
        add: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if reads.any(|name| self.contains(name)) || !context.survive(place, add())? {
            // An empty name stands for a value that is left out.
            self.0.extend(results.iter().map(String::as_str).filter(|it| !it.is_empty()));
        }
        Ok(())
    }
}
