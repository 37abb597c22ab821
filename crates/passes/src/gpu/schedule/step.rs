//! The schedule of a scan's time step that stays in registers.
//!
//! The row's threads form a grid of two axes. A statement spreads each of its loops over one axis,
//! and is repeated along an axis that it has no loop for. Each thread keeps what it computes. Only
//! what another thread reads is *published* in shared memory, and a barrier then ends the *phase*.

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use super::Subgroup;
use crate::loop_ir::{Access, Sink, Stmt};
use crate::target::gpu::WARP;

/// Positions in a [`ThreadGrid`]. Neighbouring threads lie along the inner axis, and only that is reduced.
pub(crate) const OUTER: usize = 0;
pub(crate) const INNER: usize = 1;

pub(crate) struct StepSchedule {
    pub time: Index,
    pub grid: ThreadGrid,
    /// Whether one instruction takes the place of the shuffles of a maximum.
    pub has_warp_extremum: bool,
    /// Each after those whose values it reads, but for the carries.
    pub stmts: Vec<StepStmt>,
    /// Loads of memory that the scan does not write: those that are the same at every step, and
    /// those that are made two steps early.
    pub invariant: Vec<(Access, Axes)>,
    pub prefetched: Vec<(Access, Axes)>,
}

#[derive(Clone, Copy)]
pub(crate) struct ThreadGrid(pub [u32; 2]);

/// The loop on each axis. Statements share an index where they have the same extent on an axis.
pub(crate) type Axes = [Option<Index>; 2];

#[derive(Clone)]
pub(crate) struct StepStmt {
    pub stmt: Stmt,
    pub axes: Axes,
    pub result: StepResult,
    pub phase: u32,
    /// The elements of its result, if other threads read some.
    pub published: Option<u32>,
    /// Whether it reduces along more threads than a warp has. Each warp then publishes a partial result.
    pub spans_warps: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StepResult {
    /// Read at the next step.
    Carry,
    /// Read at this step.
    Local,
    /// Stored, and never read in the scan.
    Output,
}

impl StepSchedule {
    pub fn barriers(&self) -> u32 {
        self.stmts.iter().map(StepStmt::ready_in).max().unwrap_or(0)
    }

    /// The statement that stores to `buffer`.
    pub fn writer(&self, buffer: BufferId) -> Option<usize> {
        self.stmts.iter().position(|it| it.target().buffer == buffer)
    }

    /// Where the first step finds what `writer` gives.
    pub fn first_offset(&self, writer: &StepStmt) -> Dim {
        // A step writes the half of a carry that the next one reads.
        let time = i64::from(writer.result == StepResult::Carry);
        writer.target().flat().with_index(&self.time, &time.into())
    }

    /// Whether the thread that makes this load holds the element itself.
    pub fn is_own(&self, load: &Access, writer: &StepStmt) -> bool {
        writer.kept() == [None, None] || self.read_position(load, writer) == self.position(writer)
    }

    /// The position of a result among those that `writer` publishes.
    pub fn position(&self, writer: &StepStmt) -> Dim {
        self.first_offset(writer) - self.origin(writer)
    }

    /// The same for the element of a load.
    pub fn read_position(&self, load: &Access, writer: &StepStmt) -> Dim {
        load.flat().with_index(&self.time, &0.into()) - self.origin(writer)
    }

    fn origin(&self, writer: &StepStmt) -> Dim {
        writer
            .axes
            .iter()
            .flatten()
            .fold(self.first_offset(writer), |it, axis| it.with_index(axis, &0.into()))
    }
}

impl StepStmt {
    pub fn new(stmt: Stmt, axes: Axes, result: StepResult) -> Self {
        Self { stmt, axes, result, phase: 0, published: None, spans_warps: false }
    }

    pub fn target(&self) -> &Access {
        self.stmt.sink.target().expect("a step has no checks")
    }

    /// The axes that its result has.
    pub fn kept(&self) -> Axes {
        moving(self.target(), &self.axes)
    }

    pub fn is_reduction(&self) -> bool {
        matches!(self.stmt.sink, Sink::Reduce { .. }) && self.kept()[INNER] != self.axes[INNER]
    }

    /// The phase from which the threads hold its result.
    pub fn ready_in(&self) -> u32 {
        self.phase + u32::from(self.spans_warps)
    }

    /// The same for what a load of its buffer gives.
    pub fn readable_in(&self) -> u32 {
        if self.result == StepResult::Carry { 0 } else { self.ready_in() }
    }

    /// The partial results that its warps publish.
    pub fn partials(&self, grid: ThreadGrid) -> Option<u32> {
        self.spans_warps
            .then(|| grid.inner_warps() * self.kept()[OUTER].as_ref().map_or(1, most_points))
    }
}

impl ThreadGrid {
    pub fn threads(self) -> u32 {
        self.0.iter().product()
    }

    pub fn inner_warps(self) -> u32 {
        self.0[INNER].div_ceil(WARP)
    }

    /// With all the threads of a row, which may have more for its other work.
    pub fn filling(self, threads: u32) -> Self {
        Self([threads / self.0[INNER], self.0[INNER]])
    }

    pub fn subgroup(self, axis: usize) -> Subgroup {
        Subgroup { stride: if axis == INNER { 1 } else { self.0[INNER] }, width: self.0[axis] }
    }

    /// Each thread takes every point whose number is its own rank, modulo the threads of the axis.
    /// A *slot* tells which of those, on each axis.
    pub fn slots(self, axes: &Axes) -> Vec<[u32; 2]> {
        let [outer, inner] = self.slots_along(axes);
        (0..outer).cartesian_product(0..inner).map(Into::into).collect()
    }

    pub fn slots_along(self, axes: &Axes) -> [u32; 2] {
        [OUTER, INNER]
            .map(|axis| axes[axis].as_ref().map_or(1, |it| most_points(it).div_ceil(self.0[axis])))
    }
}

/// Those of `axes` along which the element of `access`, or whether it is used, changes.
pub(crate) fn moving(access: &Access, axes: &Axes) -> Axes {
    axes.clone().map(|axis| axis.filter(|it| access.dims().any(|dim| dim.depends_on(it))))
}

/// At least 1.
fn most_points(index: &Index) -> u32 {
    index.extent.range().1.clamp(1, u32::MAX.into()) as u32
}
