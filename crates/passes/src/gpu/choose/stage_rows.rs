//! Staging of short rows through shared memory. A row of 57 halves lies in up to five sectors, and
//! shares two with its neighbours. The rows that a block runs side by side are one run of memory,
//! so all its threads copy that in whole sectors, and work on the copy.
//!
//! ```text
//! for c < 57 { y[r, c] = f(x[r, c]) }      block: for j < 57 * 32 { a[j] = x[r - slot, j] }
//!                                          row:   for c < 57 { b[slot, c] = f(a[slot, c]) }
//!                                          block: for j < 57 * 32 { y[r - slot, j] = b[j] }
//! ```

use std::collections::BTreeSet;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, chain, izip};

use super::shared_memory::SharedAllocator;
use crate::gpu::alignment::{
    is_consecutive, is_multiple, moving_accesses, sector_elements, vector_lanes,
};
use crate::gpu::schedule::{Owner, Staging};
use crate::loop_ir::{
    Access, Buffer, Context, Footprint, Item, LoopKernel, Nest, Provenance, Role, Sink, Spread,
    Stmt, points_of, position_in,
};

/// A longer loop wastes little in its two ends.
const LONGEST_BYTES: i128 = 512;

/// What the rows use of one buffer.
pub(super) struct Tile {
    pub buffer: BufferId,
    layout: Layout,
    is_written: bool,
    provenance: Provenance,
}

/// Each row has a piece of `length` elements, right after that of the row before, at each point of
/// some outer loops.
#[derive(Clone, PartialEq)]
struct Layout {
    length: Dim,
    /// The extent and the stride of each of those loops.
    outer: Vec<(Dim, Dim)>,
}

/// Where an access lies in a [`Layout`].
struct Place {
    layout: Layout,
    outer: Vec<Index>,
    within: Dim,
}

/// An access in the body.
struct Use<'k> {
    nest: &'k Nest,
    stmt: &'k Stmt,
    access: &'k Access,
    writes: bool,
}

/// The tiles that there is room for, if the kernel makes several passes in loops that are short and
/// fill no whole vectors.
pub(super) fn reserve(
    kernel: &LoopKernel,
    threads_per_row: u32,
    context: &Context,
    allocator: &mut SharedAllocator,
) -> Vec<Tile> {
    let nests: Option<Vec<&Nest>> = kernel.body.iter().map(Item::nest).collect();
    // Rows of one thread pass no barriers.
    let is_plain = threads_per_row > 1
        && matches!(kernel.tasks().spread, Spread::Consecutive)
        && kernel.rows.iter().all(|row| !row.extent.has_indices());
    let Some(nests) = nests.filter(|_| is_plain) else { return Vec::new() };
    let tiles = tiles(kernel, &nests, context);
    let is_wasteful = |nest: &&&Nest| {
        let Some(index) = nest.loops.last() else { return false };
        moving_accesses(nest, index).any(|access| {
            let (dtype, most) = (context.buffer(access.buffer).dtype, index.extent.range().1);
            tiles.iter().any(|tile| tile.buffer == access.buffer)
                && is_consecutive(access, index)
                && most > vector_lanes(dtype).into()
                && most.saturating_mul(dtype.size() as i128) <= LONGEST_BYTES
                && !is_multiple(&index.extent, vector_lanes(dtype))
        })
    };
    if nests.iter().filter(is_wasteful).count() < 2 {
        return Vec::new();
    }
    let fits = |tile: &Tile| {
        let whole = context.buffer(tile.buffer);
        let of = |each: Dim| Buffer { shape: vec![tile.layout.pieces() * each], ..whole.clone() };
        let margins = 2 * i64::from(sector_elements(whole.dtype));
        allocator.reserve(&of(margins.into()), Owner::Block)
            && allocator.reserve(&of(tile.layout.length.clone()), Owner::Row)
    };
    tiles.into_iter().filter(fits).collect()
}

/// The buffers in global memory of which one access takes all of a row's pieces. If the kernel writes
/// one, that access is its only store, and it reads nothing but those pieces.
fn tiles(kernel: &LoopKernel, nests: &[&Nest], context: &Context) -> Vec<Tile> {
    let (written, outside) = (kernel.written(), Footprint::of(&kernel.prologue));
    let in_place = kernel.in_place.iter().flat_map(|&(input, output)| [input, output]);
    let excluded = outside.buffers().chain(in_place).collect_vec();
    let stmts = nests.iter().flat_map(|&nest| nest.stmts.iter().map(move |stmt| (nest, stmt)));
    let uses = stmts.flat_map(|(nest, stmt)| {
        stmt.accesses().map(move |(access, writes)| Use { nest, stmt, access, writes })
    });
    let by_buffer = uses.into_group_map_by(|it| it.access.buffer).into_iter();
    let tiles = by_buffer.sorted_by_key(|it| it.0).filter_map(|(buffer, uses)| {
        let is_global = !matches!(context.buffer(buffer).role, Role::Scratch | Role::Forwarded);
        if !is_global || excluded.contains(&buffer) {
            return None;
        }
        let place = |it: &Use| Place::of(it.access, &it.nest.loops, &kernel.rows, context);
        let is_written = written.contains(&buffer);
        let mut candidates = uses.iter().filter(|it| it.writes == is_written);
        let (stmt, layout) = candidates
            .find_map(|it| Some((it.stmt, place(it).filter(|at| it.covers(at))?.layout)))?;
        let is_inside = |it: &Use| place(it).is_some_and(|place| place.layout == layout);
        let is_own =
            || uses.iter().filter(|it| it.writes).count() == 1 && uses.iter().all(is_inside);
        (!is_written || is_own()).then(|| Tile {
            buffer,
            layout,
            is_written,
            provenance: stmt.provenance.own(),
        })
    });
    tiles.collect()
}

/// Redirects the body to copies of the tiles, and puts the nests that move those around it.
pub(super) fn stage(
    tiles: &[Tile],
    kernel: &mut LoopKernel,
    slot: &Index,
    context: &mut Context,
    allocator: &mut SharedAllocator,
) -> (Staging, BTreeSet<BufferId>) {
    if tiles.is_empty() {
        return Default::default();
    }
    let (start, length) = kernel.tasks().range(&kernel.rows);
    let first = position_in(&kernel.rows) - slot;
    let count = (start + length - &first).least(&slot.extent);
    let (mut moves, mut copies) = ([Vec::new(), Vec::new()], BTreeSet::new());
    for tile in tiles {
        let (layout, dtype) = (&tile.layout, context.buffer(tile.buffer).dtype);
        let sector = i64::from(sector_elements(dtype));
        let most = Dim::from((&layout.length * &slot.extent).range().1 as i64);
        let stride = (most.ceil_div(sector) + 1) * sector;
        let copy = context.add_buffer(dtype, vec![layout.pieces() * &stride], Role::Scratch);
        allocator.place(copy, Owner::Block);
        copies.insert(copy);
        // A copy is aligned as its original is, so that both can move in vectors.
        let accesses = |outer: &[Index], position: Dim| {
            let start = &layout.length * &first + layout.offset(outer);
            let own = position_in(outer) * &stride + start.modulo(sector) + &position;
            [Access::new(tile.buffer, vec![start + position]), Access::new(copy, vec![own])]
        };

        for item in &mut kernel.body {
            let Item::Nest(nest) = item else { continue };
            let all = nest.stmts.iter_mut().flat_map(Stmt::accesses_mut);
            for access in all.filter(|access| access.buffer == tile.buffer) {
                let place = Place::of(access, &nest.loops, &kernel.rows, context);
                if let Some(place) = place.filter(|place| place.layout == *layout) {
                    let [_, own] = accesses(&place.outer, &layout.length * slot + place.within);
                    (access.buffer, access.index) = (own.buffer, own.index);
                }
            }
        }

        // Tiles that are alike move in one nest, so that their loads are in flight together.
        let nests: &mut Vec<(_, Nest)> = &mut moves[usize::from(tile.is_written)];
        let known = nests.iter().position(|(key, _)| *key == (layout, dtype));
        let at = known.unwrap_or_else(|| {
            let extents = layout.outer.iter().map(|(extent, _)| extent.clone());
            let extents = extents.chain([&layout.length * &count]);
            let loops = extents.map(|extent| context.index(extent)).collect();
            nests.push(((layout, dtype), Nest { loops, stmts: Vec::new() }));
            nests.len() - 1
        });
        let nest = &mut nests[at].1;
        let (position, outer) = nest.loops.split_last().expect("it has a loop over the run");
        let [original, own] = accesses(outer, position.into());
        let (from, to) = if tile.is_written { (own, original) } else { (original, own) };
        nest.stmts.push(Stmt::copy(from, Sink::Store(to), &tile.provenance, context));
    }

    let [before, after] = moves.map(|it| it.into_iter().map(|it| Item::Nest(it.1)).collect_vec());
    let staging = Staging { before: before.len(), after: after.len() };
    kernel.body = chain!(before, std::mem::take(&mut kernel.body), after).collect();
    (staging, copies)
}

impl Layout {
    fn pieces(&self) -> Dim {
        self.outer.iter().map(|(extent, _)| extent).product()
    }

    fn offset(&self, loops: &[Index]) -> Dim {
        izip!(loops, &self.outer).map(|(index, (_, stride))| stride * index).sum()
    }
}

impl Place {
    fn of(access: &Access, loops: &[Index], rows: &[Index], context: &Context) -> Option<Self> {
        let length = access.flat().stride_along(rows.last()?).filter(|it| !it.has_indices())?;
        let rest = access.flat() - &length * position_in(rows);
        let strides = loops.iter().filter_map(|index| {
            let stride = rest.stride_along(index).filter(|it| !it.is(0) && !it.has_indices())?;
            let is_outer = !index.extent.has_indices() && (&stride - &length).is_nonnegative();
            is_outer.then(|| (index.clone(), (index.extent.clone(), stride)))
        });
        let (outer, strides): (Vec<_>, _) = strides.unzip();
        let layout = Layout { length, outer: strides };
        let within = rest - layout.offset(&outer);
        // With a length of 0 the buffer is empty, and the access is not made.
        let is_multiple = context.buffer(access.buffer).elements().exact_div(&layout.length);
        let end = layout.length.greatest(i64::from(is_multiple.is_some()));
        within.lies_below(&end).then_some(Self { layout, outer, within })
    }
}

impl Use<'_> {
    /// Whether it reads, or gives a value to, every element of a row's pieces.
    fn covers(&self, place: &Place) -> bool {
        let is_reduced = |index: &Index| self.writes && self.stmt.reduces(index);
        let inner =
            self.nest.loops.iter().filter(|it| !place.outer.contains(it) && !is_reduced(it));
        let inner = inner.cloned().collect_vec();
        self.access.guards.is_empty()
            && !(self.writes && self.stmt.sink.accumulation().is_some())
            && place.within == position_in(&inner)
            && points_of(&inner) == place.layout.length
    }
}
