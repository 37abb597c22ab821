//! Strip mining: a run of loop points, cut into tiles.

use gradfuse_ir::{Dim, Index};

use crate::loop_ir::Context;

pub(crate) struct Tiling {
    /// Counts the tiles.
    pub index: Index,
    /// The points in each tile but the last.
    pub size: Dim,
    pub points: Dim,
}

impl Tiling {
    pub fn of_size(points: &Dim, size: impl Into<Dim>, context: &mut Context) -> Self {
        let size = size.into();
        Self { index: context.index(points.ceil_div(&size)), size, points: points.clone() }
    }

    /// As few tiles of at most `limit` points as will do, but at least one, and about alike.
    pub fn even(points: &Dim, limit: impl Into<Dim>, context: &mut Context) -> Self {
        let count = points.ceil_div(limit).greatest(1);
        Self { size: points.ceil_div(&count), index: context.index(count), points: points.clone() }
    }

    pub fn count(&self) -> &Dim {
        &self.index.extent
    }

    pub fn is_exact(&self) -> bool {
        self.size.clone() * self.count() == self.points
    }

    /// The first point of the current tile.
    pub fn start(&self) -> Dim {
        if self.count().is(1) { 0.into() } else { &self.size * Dim::from(&self.index) }
    }

    /// The points in the current tile.
    pub fn length(&self) -> Dim {
        if self.is_exact() {
            self.size.clone()
        } else {
            (&self.points - self.start()).least(&self.size)
        }
    }
}
