//! A panel: the lines of a tile by the terms of one step, of one factor, in shared memory.

use gradfuse_ir::kernel::{GPU_VECTOR_BYTES, MemoryId, Register};
use gradfuse_ir::{DType, Dim};

use crate::schedule::frame::Frame;

/// The elements of a row of a tensor core's block, and the rows of that block.
pub(super) const BLOCK_SIDE: i64 = 8;

/// The 16-bit elements that cover each bank once.
const ALL_BANKS: i64 = 64;

#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub start: u32,
    pub lines: u32,
    pub terms: u32,
    pub layout: Layout,
}

/// Each keeps both the stores and the loads free of bank conflicts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// A row for each term, with unused elements after it.
    Padded(u32),
    /// A row for each line or each term, rotated so that the rows of a block have different banks.
    Rotated { by_lines: bool },
}

/// The part of shared memory that one step uses.
#[derive(Clone, Copy)]
pub(super) struct Area {
    pub memory: MemoryId,
    pub dtype: DType,
    pub start: Register,
}

impl Panel {
    pub fn end(self) -> u32 {
        let padding = if let Layout::Padded(padding) = self.layout { padding } else { 0 };
        self.start + (self.lines + padding) * self.terms
    }

    /// Whether neighbouring terms are neighbours in memory.
    pub fn is_by_lines(self) -> bool {
        self.layout == Layout::Rotated { by_lines: true }
    }

    pub fn offset(self, line: &Dim, term: &Dim) -> Dim {
        let rotated = |row: &Dim, column: &Dim, length: i64| {
            let turns = row.modulo(BLOCK_SIDE).floor_div((ALL_BANKS / length).max(1));
            row * length + (column + turns * BLOCK_SIDE).modulo(length)
        };
        let within = match self.layout {
            Layout::Padded(padding) => term * i64::from(self.lines + padding) + line,
            Layout::Rotated { by_lines: true } => rotated(line, term, self.terms.into()),
            Layout::Rotated { by_lines: false } => rotated(term, line, self.lines.into()),
        };
        within + i64::from(self.start)
    }
}

impl Area {
    /// The constant comes last, so that it becomes part of the instruction and takes no register.
    pub fn offset(self, frame: &mut Frame, within: &Dim) -> Register {
        let (constant, moving) = within.partition(|term| term.atoms.is_empty());
        let [constant, moving] = [constant, moving].map(|part| frame.dim(&part));
        let base = frame.code.add(moving, self.start);
        frame.code.add(base, constant)
    }
}

/// The elements of the widest access. Conflicts come with more, since it would take two.
pub(super) fn vector_lanes(dtype: DType) -> u32 {
    (GPU_VECTOR_BYTES / dtype.size() as u32).min(8)
}
