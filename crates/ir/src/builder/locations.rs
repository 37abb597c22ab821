//! Gives new nodes their source location.

use super::{Builder, Tracer};
use crate::Location;

/// Puts the builder's earlier location back when it is dropped.
#[must_use]
pub struct LocationGuard<'b> {
    builder: &'b Builder,
    earlier: Location,
}

impl Builder {
    /// The nodes that are added while the guard lives have this location.
    #[doc(hidden)]
    pub fn at(&self, location: Location) -> LocationGuard<'_> {
        LocationGuard { builder: self, earlier: self.location.replace(location) }
    }

    #[doc(hidden)]
    pub fn location(&self) -> Location {
        self.location.borrow().clone()
    }
}

impl Tracer<'_> {
    #[doc(hidden)]
    pub fn location(self) -> Location {
        self.builder.graph.borrow().node(self.value.node).location.clone()
    }
}

impl Drop for LocationGuard<'_> {
    fn drop(&mut self) {
        self.builder.location.replace(std::mem::take(&mut self.earlier));
    }
}
