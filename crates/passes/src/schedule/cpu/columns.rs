//! Chooses the nests that take a band of rows one column of vectors after another, as a norm with
//! its channels last does. What belongs to a column then stays in registers down the band: the
//! operands, what is computed from them alone, and the sums.

use gradfuse_ir::{CpuLevel, Index};
use itertools::izip;

use super::streaming::is_lost_by_columns;
use super::width::Width;
use crate::fuse::Nest;
use crate::loops::{Context, Sink, Stage};

/// A load, the operation and a store.
const UPDATE_COST: usize = 3;

/// A band of longer rows is read from memory more slowly than they are one by one, and must save
/// more instructions to make up for that.
const LONGEST_SHORT_ROW: f64 = 512.0;
const LONG_ROW_COST: usize = 8;

/// Fewer rows share too little.
const LEAST_ROWS: f64 = 4.0;

/// The nest's vectors, if the loop around its innermost is to run inside that.
pub(super) fn width_of(nest: &Nest, context: &Context, level: CpuLevel) -> Option<Width> {
    let [.., rows, _] = &nest.loops[..] else { return None };
    width_down(rows, nest, context, level)
}

/// `None` unless bands of `rows` save enough at each point.
pub(super) fn width_down(
    rows: &Index,
    nest: &Nest,
    context: &Context,
    level: CpuLevel,
) -> Option<Width> {
    let (columns, width) = (nest.loops.last()?, Width::by_columns(nest, context, level));
    let suits = |stage: &Stage| match &stage.sink {
        Sink::Store(to) => !is_lost_by_columns(to, columns, width, context),
        Sink::Reduce { to, .. } => to.index[0].depends_on(columns),
        Sink::Scatter { .. } | Sink::Check { .. } => false,
    };
    let saving = |stage: &Stage| {
        let varying = izip!(stage.formula.varying(columns).0, stage.formula.varying(rows).0);
        let shared = varying.filter(|&(along, down)| along && !down).count();
        shared + if reduces(stage, rows) { UPDATE_COST } else { 0 }
    };
    let is_short = context.hint(&columns.extent) <= LONGEST_SHORT_ROW;
    let least_saving = if is_short { UPDATE_COST } else { LONG_ROW_COST };
    let pays = (width.lanes > 1 && width.period == 1)
        && !columns.extent.depends_on(rows)
        && context.hint(&rows.extent) >= LEAST_ROWS
        && nest.stages.iter().all(suits)
        && nest.stages.iter().any(|stage| saving(stage) >= least_saving);
    pays.then_some(width)
}

pub(super) fn reduces(stage: &Stage, rows: &Index) -> bool {
    matches!(&stage.sink, Sink::Reduce { to, .. } if !to.index[0].depends_on(rows))
}
