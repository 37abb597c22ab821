//! Vectors for a loop that may begin or end anywhere in memory, such as a row of odd or open length.
//!
//! The middle of the loop covers whole sectors, and runs in vectors. The edges before and after it
//! run together, one element for each thread. Where the buffers turn out to be aligned differently
//! the middle is empty, and each warp of the edges still begins at a sector.

use gradfuse_ir::kernel::Register;
use gradfuse_ir::{BinaryOp, Comparison, Dim, Index};
use itertools::Itertools;

use super::hoist::indices_of;
use super::width::{is_aligned, is_consecutive, moving_accesses, proved_lanes, sector_elements};
use crate::fuse::Nest;
use crate::loops::Access;
use crate::schedule::code::Code;
use crate::schedule::frame::Frame;

/// In a shorter loop, the edges would have most of the points.
const SHORTEST_LOOP: i128 = 48;

pub(super) struct Peel {
    /// The nest with its innermost index counted from the start of the middle.
    pub middle: Nest,
    /// The offsets in `middle` that are aligned unless it is empty, though nothing proves it.
    pub tested: Vec<Dim>,
    pub index: Index,
    lanes: u32,
    /// The middle is a multiple of this many points.
    unit: u32,
    /// The points before the middle, if the loop has as many.
    head: Dim,
}

/// How one execution of the loop is cut.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub vectors: Register,
    /// The end of the positions that [`Self::edge_point`] takes.
    pub edges: Register,
    unit: Register,
    /// The positions before the loop's first point.
    idle: Register,
    middle: Register,
}

impl Peel {
    /// `None` if the loop needs no peeling for these lanes, or would not gain by it.
    pub fn of(nest: &Nest, lanes: u32, frame: &Frame) -> Option<Self> {
        let index = nest.loops.last().filter(|it| it.extent.range().1 >= SHORTEST_LOOP)?;
        let buffer = |access: &Access| frame.context.buffer(access.buffer);
        let length = |access: &&Access| frame.context.hint(&buffer(access).elements()) as i64;
        let streams = global_streams(nest, index, frame);
        let anchor = streams.iter().copied().max_by_key(length);
        let start = anchor.map_or(0.into(), |it| it.index[0].with_index(index, &0.into()));
        if proved_lanes(nest, lanes) == lanes && is_aligned(&start, index, lanes) {
            return None;
        }
        let per_sector = streams.iter().map(|it| sector_elements(buffer(it)));
        let unit = per_sector.fold(lanes, u32::max);
        let head = start.ceil_div(i64::from(unit)) * i64::from(unit) - &start;

        let mut middle = Nest { loops: nest.loops.clone(), stages: nest.stages.clone() };
        for stage in &mut middle.stages {
            stage.map_dims(&|dim| dim.with_index(index, &(&head + index)));
        }
        let offsets = global_streams(&middle, index, frame).into_iter().map(|it| &it.index[0]);
        let tested = offsets.filter(|it| !is_aligned(it, index, lanes)).unique().cloned().collect();
        Some(Self { middle, tested, index: index.clone(), lanes, unit, head })
    }

    /// A number that [`Cut::edges`] cannot pass.
    pub fn most_edges(&self) -> i128 {
        let unit = i128::from(self.unit);
        unit.saturating_add(if self.tested.is_empty() { unit } else { self.index.extent.range().1 })
    }

    /// The loops around this one must be open.
    pub fn cut(&self, frame: &mut Frame) -> Cut {
        let [length, head] = [&self.index.extent, &self.head].map(|dim| frame.dim(dim));
        let slack = |it: &Dim| it.with_index(&self.index, &0.into()).modulo(i64::from(self.lanes));
        let slacks = self.tested.iter().map(|offset| frame.dim(&slack(offset))).collect();

        let code = &mut frame.code;
        let (zero, unit, lanes) = (code.index(0), code.index(self.unit), code.index(self.lanes));
        let rest = code.subtract(length, head);
        let rest = code.binary(BinaryOp::Max, rest, zero);
        let units = code.quotient(rest, unit);
        let whole = code.multiply(units, unit);
        let slack = code.combine(BinaryOp::Add, zero, slacks);
        let agree = code.compare(Comparison::Eq, slack, zero);
        let middle = code.select(agree, whole, zero);
        let (idle, outside) = (code.subtract(unit, head), code.subtract(length, middle));
        let edges = code.add(idle, outside);
        Cut { vectors: code.quotient(middle, lanes), edges, unit, idle, middle }
    }
}

impl Cut {
    /// The loop's point at a position in the edges, and whether there is one.
    pub fn edge_point(self, code: &mut Code, position: Register) -> (Register, Register) {
        let in_head = code.subtract(position, self.idle);
        let in_tail = code.add(in_head, self.middle);
        let is_head = code.compare(Comparison::Lt, position, self.unit);
        (code.select(is_head, in_head, in_tail), code.compare(Comparison::Ge, position, self.idle))
    }
}

/// The accesses that walk global memory in step with `index`, from a start that is known before
/// the loop.
fn global_streams<'n>(nest: &'n Nest, index: &Index, frame: &Frame) -> Vec<&'n Access> {
    let chosen = nest.stages.iter().flat_map(|it| it.formula.bound_indices()).collect_vec();
    let streams = moving_accesses(nest, index).filter(|access| {
        frame.is_argument(access.buffer)
            && is_consecutive(access, index)
            && !chosen.iter().any(|chosen| indices_of(access).contains(&chosen.id))
    });
    streams.collect()
}
