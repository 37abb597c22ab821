//! Sums down the columns of long rows that stay on chip, such as the gradient of a wide layer norm's
//! scale. A task keeps them in registers, so it should have the same alignment in all its rows.
//!
//! ```text
//! rows of 4,099 and 16 tasks:      task 3 takes the rows 3, 19, 35, .., which all begin at 9 in a sector
//! ```

use gradfuse_ir::Dim;

use super::accumulate::MAX_TERMS;
use super::cost::POINTS_PER_PARTIAL;
use super::summary::Summary;
use crate::loop_ir::{Context, LoopKernel, Partition, Spread, Tasks};
use crate::target::{FusionModel, LongRows};

impl LongRows {
    pub fn has_length(&self, length: &Dim) -> bool {
        self.holds(length.range().1)
    }

    fn holds(&self, most: i128) -> bool {
        (self.shortest.into()..=self.longest.into()).contains(&most)
    }

    /// Whether all that crosses these `rows` is such a sum.
    pub(super) fn are_summed(&self, items: &[&Summary], rows: &Partition) -> bool {
        let sums_columns = |&member: &usize| {
            let item = items[member];
            let Some(columns) = item.loops.last() else { return false };
            item.loops.len() == rows.axes.len() + 1
                && self.holds(columns.most)
                && item.written().all(|it| {
                    it.elements == columns.length && it.digits.last().is_some_and(Option::is_some)
                })
        };
        rows.tiled_loops == 0 && !rows.crossing.is_empty() && rows.crossing.iter().all(sums_columns)
    }

    /// The tasks that `points` are worth, given the `partials` of each. Until the machine is full,
    /// they may have half the usual work.
    pub(super) fn worth(&self, points: &Dim, partials: &Dim) -> Dim {
        let at = |each: i64| points.floor_div((partials * each).greatest(1));
        at(POINTS_PER_PARTIAL).greatest(at(POINTS_PER_PARTIAL / 2).least(self.workers))
    }

    /// The number of tasks times the length of a row is a multiple of the period, so that the rows
    /// of one task are all aligned alike.
    pub(super) fn tasks(
        &self,
        kernel: &LoopKernel,
        length: &Dim,
        sums: i64,
        context: &mut Context,
        model: &FusionModel,
    ) -> Tasks {
        let rows = kernel.partition().row_count(&kernel.body[0]);
        let wanted = self.worth(&rows, &sums.into()).least(model.max_tasks);
        let wanted = wanted.greatest(rows.ceil_div(MAX_TERMS)).greatest(1);
        let mut steps = (0..=model.row_period.ilog2()).map(|bits| 1 << bits);
        let step = steps.find(|&step| (length * step).modulo(model.row_period).is(0));
        let step = step.unwrap_or(model.row_period);
        let count = wanted.ceil_div(step) * step;
        let rows_each = rows.ceil_div(&count).greatest(1);
        Tasks { index: context.index(count), rows_each, spread: Spread::Consecutive }
    }
}
