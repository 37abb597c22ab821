//! The layout of an operand's tile in shared memory: the block's lines, by the K of one iteration.

use gradfuse_ir::{DType, Dim};

use crate::target::gpu::{BANKS_BYTES, FRAGMENT_SIDE, VECTOR_BYTES};

#[derive(Clone, Copy)]
pub(crate) struct SharedTile {
    pub dtype: DType,
    pub start: u32,
    pub lines: u32,
    pub k: u32,
    pub layout: SharedLayout,
}

/// Each keeps both the stores and the loads free of bank conflicts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SharedLayout {
    /// A row for each k, with unused elements after it.
    Padded(u32),
    /// A row for each line or each k, rotated so that the rows of a fragment have different banks.
    Swizzled { is_k_major: bool },
}

impl SharedTile {
    pub fn end(self) -> u32 {
        let padding = if let SharedLayout::Padded(padding) = self.layout { padding } else { 0 };
        self.start + (self.lines + padding) * self.k
    }

    /// Whether neighbours along K are neighbours in memory.
    pub fn is_k_major(self) -> bool {
        self.layout == SharedLayout::Swizzled { is_k_major: true }
    }

    pub fn offset(self, line: &Dim, k: &Dim) -> Dim {
        let [all_banks, vector] =
            [BANKS_BYTES, VECTOR_BYTES.into()].map(|bytes| bytes / self.dtype.size() as i64);
        let swizzled = |row: &Dim, column: &Dim, length: i64| {
            let shift = row.modulo(FRAGMENT_SIDE).floor_div((all_banks / length).max(1));
            row * length + (column + shift * vector).modulo(length)
        };
        let within = match self.layout {
            SharedLayout::Padded(padding) => k * i64::from(self.lines + padding) + line,
            SharedLayout::Swizzled { is_k_major: true } => swizzled(line, k, self.k.into()),
            SharedLayout::Swizzled { is_k_major: false } => swizzled(k, line, self.lines.into()),
        };
        within + i64::from(self.start)
    }
}
