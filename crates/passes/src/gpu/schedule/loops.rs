//! The schedule of a kernel that is made of loop nests.

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use super::step::StepSchedule;
use crate::loop_ir::{Item, Nest, Serial, Stmt};

pub(crate) struct LoopSchedule {
    pub shape: BlockShape,
    /// How many blocks an SM must have the registers for.
    pub min_blocks: u32,
    /// Which of the block's rows a thread works on.
    pub row_slot: Index,
    pub shared: Vec<SharedBuffer>,
    pub held: Vec<HeldBuffer>,
    pub staging: Staging,
    /// Whether loads that are the same for all rows are made once, before them.
    pub hoists_across_rows: bool,
    /// The scans whose steps stay in registers.
    pub steps: Vec<StepSchedule>,
    /// One for each of the kernel's other nests, in their order.
    pub nests: Vec<ThreadMapping>,
}

/// A block runs `rows` side by side, each on `threads_per_row` consecutive threads. Both are powers
/// of two, and they fill whole warps.
#[derive(Clone, Copy)]
pub(crate) struct BlockShape {
    pub threads_per_row: u32,
    pub rows: u32,
}

/// `width` threads whose numbers lie `stride` apart. Both are powers of two, so a thread's rank in
/// its sub-group is a run of bits of its number.
#[derive(Clone, Copy)]
pub(crate) struct Subgroup {
    pub stride: u32,
    pub width: u32,
}

/// A scratch buffer that lies in shared memory.
pub(crate) struct SharedBuffer {
    pub buffer: BufferId,
    pub owner: Owner,
    /// The elements from one copy to the next.
    pub stride: u32,
}

/// A scratch buffer that lies in registers. Every nest that touches it has one loop, with this
/// mapping, so a thread's iterations are the same elements in all of them.
pub(crate) struct HeldBuffer {
    pub buffer: BufferId,
    pub mapping: ThreadMapping,
}

/// How many of the first and the last items of the body move all the block's rows at once, between
/// global and shared memory. All its threads share those.
#[derive(Clone, Copy, Default)]
pub(crate) struct Staging {
    pub before: usize,
    pub after: usize,
}

/// Who has a copy of a buffer to itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Block,
    Row,
}

/// How the threads of a row share the loops of a nest.
#[derive(Clone)]
pub(crate) struct ThreadMapping {
    /// In the order in which they run, outermost first.
    pub groups: Vec<LoopGroup>,
    /// The consecutive points that a thread takes at once.
    pub lanes: u32,
    /// If there is one, the innermost loop is the last group.
    pub peel: Option<Peel>,
    /// A thread's iterations of the last group if they are unrolled, and the same for its peeled ends.
    pub unrolled: Option<u32>,
    pub unrolled_ends: Option<u32>,
}

/// Loops that the same statements reduce, which run as one, strided over a sub-group.
#[derive(Clone)]
pub(crate) struct LoopGroup {
    /// The extent of the nest's innermost loop counts vectors here.
    pub loops: Vec<Index>,
    pub subgroup: Subgroup,
    pub has_innermost: bool,
    /// For each statement, whether all points of these loops may go to one element.
    pub reduced_by: Vec<bool>,
}

/// An innermost loop in two parts: an aligned middle in vectors, and its ends in scalars.
#[derive(Clone)]
pub(crate) struct Peel {
    /// The nest with its innermost index counted from the start of the middle.
    pub middle: Nest,
    /// The offsets in `middle` that are aligned unless it is empty, though nothing proves it.
    pub tested: Vec<Dim>,
    /// Others that nothing proves, but that are worth a branch for the case that they are aligned.
    pub likely_aligned: Vec<Dim>,
    pub index: Index,
    pub lanes: u32,
    /// The middle is a multiple of this many points.
    pub unit: u32,
    /// The points before the middle, if the loop has as many.
    pub prologue: Dim,
}

/// The one of `steps` that is for this loop.
pub(crate) fn step_of<'s>(serial: &Serial, steps: &'s [StepSchedule]) -> Option<&'s StepSchedule> {
    steps.iter().find(|step| serial.loops.first() == Some(&step.time))
}

/// The nests at any depth that are not part of `steps`, in order.
pub(crate) fn mapped_nests<'i>(items: &'i [Item], steps: &[StepSchedule]) -> Vec<&'i Nest> {
    let nests = items.iter().flat_map(|item| match item {
        Item::Serial(serial) if step_of(serial, steps).is_none() => {
            mapped_nests(&serial.body, steps)
        }
        _ => Vec::from_iter(item.nest()),
    });
    nests.collect()
}

impl BlockShape {
    /// All the threads on one row, as they are in a prologue.
    pub fn united(self) -> Self {
        Self { threads_per_row: self.threads(), rows: 1 }
    }

    pub fn threads(self) -> u32 {
        self.threads_per_row * self.rows
    }

    /// The threads of one rank in each row, which share the loop over the task's rows.
    pub fn across_rows(self) -> Subgroup {
        Subgroup { stride: self.threads_per_row, width: self.rows }
    }
}

impl Owner {
    pub fn copies(self, rows: u32) -> u32 {
        if self == Self::Row { rows } else { 1 }
    }
}

impl Staging {
    /// The items before the rows' own, those, and the ones after.
    pub fn split(self, body: &[Item]) -> [&[Item]; 3] {
        let (rest, after) = body.split_at(body.len() - self.after);
        [&rest[..self.before], &rest[self.before..], after]
    }
}

impl ThreadMapping {
    /// The same for another nest with the same loops, whose streams are aligned alike.
    pub fn for_nest(&self, nest: &Nest) -> Self {
        let mut mapping = self.clone();
        if let Some(peel) = &mut mapping.peel {
            peel.middle = nest.clone();
            peel.middle.substitute(&[(peel.index.clone(), &peel.prologue + &peel.index)]);
        }
        for group in &mut mapping.groups {
            let reduces = |stmt: &Stmt| group.loops.iter().all(|index| stmt.reduces(index));
            group.reduced_by = nest.stmts.iter().map(reduces).collect();
        }
        mapping
    }

    /// The lanes of each of a thread's iterations of the last group, if all are unrolled.
    pub fn unrolled_lanes(&self) -> Option<Vec<u32>> {
        let ends = if self.peel.is_some() { self.unrolled_ends? } else { 0 };
        Some([vec![self.lanes; self.unrolled? as usize], vec![1; ends as usize]].concat())
    }

    /// The depth from which a statement reduces every group; their count if it keeps the innermost.
    pub fn reduced_from(&self, stmt: usize) -> usize {
        self.groups.iter().rposition(|group| !group.reduced_by[stmt]).map_or(0, |kept| kept + 1)
    }

    /// The sub-groups of more than one thread, from `depth` inwards.
    pub fn subgroups_from(&self, depth: usize) -> Vec<Subgroup> {
        self.groups[depth..].iter().map(|it| it.subgroup).filter(|it| it.width > 1).collect_vec()
    }

    /// How many of the row's threads have work.
    pub fn threads(&self) -> u32 {
        self.groups.iter().map(|group| group.subgroup.width).product()
    }
}

impl LoopGroup {
    /// Those of all its threads together.
    pub fn iterations(&self) -> Dim {
        self.loops.iter().map(|index| index.extent.greatest(0)).product()
    }
}

impl Peel {
    /// A number that the positions in the ends cannot pass.
    pub fn most_in_ends(&self) -> i128 {
        let unit = i128::from(self.unit);
        unit.saturating_add(if self.tested.is_empty() { unit } else { self.index.extent.range().1 })
    }
}
