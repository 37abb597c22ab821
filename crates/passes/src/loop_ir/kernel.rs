//! A kernel: what one launch does.

use std::collections::BTreeSet;
use std::sync::Arc;

use gradfuse_ir::plan::{BufferId, Turns, Work};
use gradfuse_ir::{Dim, Index};
use itertools::chain;

use super::{Access, Item, Matmul, Nest, nests_of, points_of};

/// Each task runs the prologue, then the body on each of its rows, and then the epilogue.
#[derive(Clone, Default)]
pub(crate) struct LoopKernel {
    /// The parallel loops. No row reads what another writes, and only a task's own partial results
    /// are written by several.
    pub rows: Vec<Index>,
    /// The loops of the body that are to become rows, from fusion until they have.
    pub partition: Option<Partition>,
    /// `None` until some index depends on the task, or fusion ends.
    pub tasks: Option<Tasks>,
    pub prologue: Vec<Item>,
    pub body: Vec<Item>,
    pub epilogue: Vec<Item>,
    /// Indices to which a target's schedule gives values.
    pub implicit: Vec<Index>,
    /// Inputs, each with an output of this kernel that may have the same memory.
    pub in_place: Vec<(BufferId, BufferId)>,
    pub work: Option<Work>,
    /// Consecutive kernels with the same turns are repeated together.
    pub turns: Option<Arc<Turns>>,
}

/// Each task takes up to `rows_each` rows.
#[derive(Clone)]
pub(crate) struct Tasks {
    pub index: Index,
    pub rows_each: Dim,
    pub spread: Spread,
}

/// Which rows a task takes.
#[derive(Clone)]
pub(crate) enum Spread {
    /// Those from `index * rows_each` on.
    Consecutive,
    /// Consecutive ones of its group.
    Grouped(Groups),
    /// A grid-stride loop: task `t` of `T` takes rows `t`, `t + T`, and so on. `rows` counts its turns.
    Dealt,
}

/// A group for each point of the outermost axes of the rows, with consecutive tasks of its own.
#[derive(Clone)]
pub(crate) struct Groups {
    /// The extents of those axes.
    pub shape: Vec<Dim>,
    /// Of one group, as are the `tasks`.
    pub rows: Dim,
    pub tasks: Dim,
}

/// How the items of a body fall apart into independent rows.
#[derive(Clone, Default)]
pub(crate) struct Partition {
    /// Outermost first. Each has the position of one loop in every item, all of the same extent.
    pub axes: Vec<Vec<usize>>,
    /// How many innermost loops of every item run as one, and may be cut into tiles.
    pub tiled_loops: usize,
    /// The points in one tile.
    pub tile: i64,
    /// The loop over the tiles, once partial results depend on it.
    pub tiles: Option<Index>,
    /// The items that reduce across rows, and are yet to be given partial results.
    pub crossing: Vec<usize>,
    /// Whether those all sum the columns of rows that are long, but stay on chip.
    pub sums_long_rows: bool,
    /// The kernel's time by the cost model.
    pub cost: f64,
}

impl From<Item> for LoopKernel {
    fn from(item: Item) -> Self {
        Self { body: vec![item], ..Self::default() }
    }
}

impl LoopKernel {
    pub fn repeated(item: Item, turns: &Option<Arc<Turns>>) -> Self {
        Self { turns: turns.clone(), ..item.into() }
    }

    pub fn tasks(&self) -> &Tasks {
        self.tasks.as_ref().expect("`assign_tasks` has run")
    }

    pub fn partition(&self) -> &Partition {
        self.partition.as_ref().expect("fusion has run, and `tile_rows` has not")
    }

    /// The matmul that is its whole body, if one is.
    pub fn matmul(&self) -> Option<&Matmul> {
        match &self.body[..] {
            [Item::Matmul(matmul)] => Some(matmul),
            _ => None,
        }
    }

    pub fn parts_mut(&mut self) -> [&mut Vec<Item>; 3] {
        [&mut self.prologue, &mut self.body, &mut self.epilogue]
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        chain!(&self.prologue, &self.body, &self.epilogue)
    }

    /// Every nest at any depth, in order.
    pub fn nests(&self) -> Vec<&Nest> {
        [&self.prologue, &self.body, &self.epilogue].map(|items| nests_of(items)).concat()
    }

    /// Each with whether it writes.
    pub fn accesses(&self) -> impl Iterator<Item = (&Access, bool)> {
        self.items().flat_map(Item::accesses)
    }

    pub fn update_accesses(&mut self, mut update: impl FnMut(&mut Access)) {
        self.parts_mut().into_iter().flatten().for_each(|item| item.update_accesses(&mut update));
    }

    /// The buffers whose memory may change while it runs.
    pub fn written(&self) -> BTreeSet<BufferId> {
        let targets = self.accesses().filter(|(_, writes)| *writes).map(|(to, _)| to.buffer);
        targets.chain(self.in_place.iter().map(|&(input, _)| input)).collect()
    }
}

impl Tasks {
    pub fn groups(&self) -> Option<&Groups> {
        if let Spread::Grouped(groups) = &self.spread { Some(groups) } else { None }
    }

    /// The first of these `rows` that the task takes, and how many it takes.
    pub fn range(&self, rows: &[Index]) -> (Dim, Dim) {
        let task = Dim::from(&self.index);
        let (base, count, rank) = match &self.spread {
            Spread::Dealt => return (0.into(), points_of(rows)),
            Spread::Consecutive => (0.into(), points_of(rows), task),
            Spread::Grouped(Groups { rows, tasks, .. }) => {
                (task.floor_div(tasks) * rows, rows.clone(), task.modulo(tasks))
            }
        };
        let start = rank * &self.rows_each;
        let is_single = self.rows_each.is(1) && (&count - 1).is_nonnegative();
        let length = if is_single { 1.into() } else { (count - &start).least(&self.rows_each) };
        (base + start, length)
    }
}

impl Partition {
    /// `first` is the body's first item, here and below.
    pub fn row_count(&self, first: &Item) -> Dim {
        let whole: Dim = self.axes.iter().map(|axis| &first.loops()[axis[0]].extent).product();
        whole * self.tile_count(first).unwrap_or(1.into())
    }

    pub fn tiled_length(&self, first: &Item) -> Dim {
        points_of(&first.loops()[first.loops().len() - self.tiled_loops..])
    }

    /// `None` if one tile would always do.
    pub fn tile_count(&self, first: &Item) -> Option<Dim> {
        let length = self.tiled_length(first);
        (length.range().1 > self.tile.into()).then(|| length.ceil_div(self.tile))
    }
}
