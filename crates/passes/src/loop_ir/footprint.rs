//! The buffers that some code reads and writes.

use std::collections::BTreeSet;

use gradfuse_ir::plan::BufferId;

use super::{ExprDag, Item};

#[derive(Clone, Default)]
pub(crate) struct Footprint {
    pub reads: BTreeSet<BufferId>,
    pub writes: BTreeSet<BufferId>,
}

impl Footprint {
    pub fn of<'i>(items: impl IntoIterator<Item = &'i Item>) -> Self {
        let mut all = Self::default();
        for (access, writes) in items.into_iter().flat_map(Item::accesses) {
            if writes { &mut all.writes } else { &mut all.reads }.insert(access.buffer);
        }
        all
    }

    pub fn of_loads(exprs: &ExprDag) -> Self {
        Self { reads: exprs.loads().map(|read| read.buffer).collect(), writes: BTreeSet::new() }
    }

    pub fn add(&mut self, other: Self) {
        self.reads.extend(other.reads);
        self.writes.extend(other.writes);
    }

    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.reads.union(&self.writes).copied()
    }

    pub fn touches(&self, buffer: BufferId) -> bool {
        self.reads.contains(&buffer) || self.writes.contains(&buffer)
    }

    pub fn is_empty(&self) -> bool {
        self.buffers().next().is_none()
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.buffers().any(|buffer| other.writes.contains(&buffer))
            || !self.writes.is_disjoint(&other.reads)
    }
}
