//! Runs an elementwise kernel that reads across its operand's rows in square tiles. A tile is read
//! along the operand's rows into scratch memory, and then used along the result's.

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, chain};

use super::cost::Machine;
use super::{Fused, Item, Nest};
use crate::loops::{Access, Buffer, Context, Role, Sink, Stage, longest, points_of, substituted};

const SIDE: i64 = 32;

/// Their product is the side.
const PILES: [i64; 3] = [4, 4, 2];

/// One more than the side, so that a column lies in different banks of a GPU's shared memory.
const PITCH: i64 = SIDE + 1;

/// Across a shorter axis, neighbouring points share their cache lines anyway.
const SHORTEST_AXIS: f64 = 8.0;

/// Leaves the kernel as it is unless its body is one nest of stores.
pub(super) fn tile_transposes(fused: &mut Fused, context: &mut Context, machine: &Machine) {
    let ([], [Item::Nest(nest)]) = (&fused.prologue[..], &mut fused.body[..]) else { return };
    let mut loops = fused.rows.iter().chain(&nest.loops).cloned().collect_vec();
    let Some(along) = loops.pop().filter(|_| !nest.loops.is_empty()) else { return };
    let is_elementwise = |stage: &Stage| {
        matches!(stage.sink, Sink::Store(_)) && stage.formula.bound_indices().next().is_none()
    };
    let is_long = |index: &Index| context.hint(&longest(index)) >= SHORTEST_AXIS;
    let candidates = |load: &Access| {
        let is_free = |index: &Index| is_long(index) && !along.extent.depends_on(index);
        loops.iter().position(|it| is_free(it) && is_transposed(load, it, &along))
    };
    let is_regular = nest.stages.iter().all(is_elementwise)
        && is_long(&along)
        && loops.iter().all(|index| !index.extent.has_indices());
    let found = nest.stages.iter().flat_map(|stage| stage.formula.loads()).find_map(candidates);
    let Some(position) = found.filter(|_| is_regular) else { return };
    let across = loops.remove(position);

    let [(tile_across, within_across), (tile_along, within_along)] =
        [&across, &along].map(|index| split(index, context));
    let pitch = if machine.shuffles_tiles { SIDE } else { PITCH };
    let cell = Dim::from(&within_along) * pitch + Dim::from(&within_across);
    let turned_cell = Dim::from(&within_across) * pitch + Dim::from(&within_along);
    let mut shuffles = Vec::new();
    // Each load, where it is copied to, and where it is then read.
    let mut copies: Vec<[Access; 3]> = Vec::new();
    let loads = nest.stages.iter_mut().flat_map(|stage| stage.formula.loads_mut());
    for load in loads.filter(|load| is_transposed(load, &across, &along)) {
        let known = copies.iter().position(|[from, ..]| from == load).unwrap_or_else(|| {
            let dtype = context.buffer(load.buffer).dtype;
            let tile = context.add_buffer(dtype, vec![(SIDE * pitch).into()], Role::Scratch);
            let written = Access::new(tile, vec![cell.clone()]);
            let read = match machine.shuffles_tiles {
                true => {
                    Access::new(shuffled(tile, &mut shuffles, context), vec![turned_cell.clone()])
                }
                false => written.clone(),
            };
            copies.push([load.clone(), written, read]);
            copies.len() - 1
        });
        *load = copies[known][2].clone();
    }
    let copy = |[from, to, _]: [Access; 3]| {
        let dtype = context.buffer(from.buffer).dtype;
        Stage::moving(from, dtype, Sink::Store(to))
    };
    let mut reading = Nest {
        loops: vec![within_along.clone(), within_across.clone()],
        stages: copies.into_iter().map(copy).collect(),
    };
    let values = [
        (across, Dim::from(&tile_across) * SIDE + Dim::from(&within_across)),
        (along, Dim::from(&tile_along) * SIDE + Dim::from(&within_along)),
    ];
    for stage in reading.stages.iter_mut().chain(&mut nest.stages) {
        stage.map_dims(&|dim| substituted(dim, &values));
    }
    nest.loops = vec![within_across, within_along];
    fused.body.splice(0..0, chain([Item::Nest(reading)], shuffles));

    fused.rows = [loops, vec![tile_across, tile_along]].concat();
    fused.divide_rows(&(points_of(&fused.rows) * (SIDE * SIDE)), context, machine);
}

/// Adds the nests that transpose a tile, and gives the buffer of the result. Each deals the elements
/// into a few piles, which takes whole vectors and a shuffle.
fn shuffled(tile: BufferId, items: &mut Vec<Item>, context: &mut Context) -> BufferId {
    PILES.into_iter().fold(tile, |from, piles| {
        let Buffer { dtype, shape, role } = context.buffer(from).clone();
        let to = context.add_buffer(dtype, shape, role);
        let (height, dealt) = (SIDE * SIDE / piles, context.index((SIDE * SIDE / piles).into()));
        let stages = (0..piles).map(|pile| {
            let source = Access::new(from, vec![Dim::from(&dealt) * piles + pile]);
            let sink = Sink::Store(Access::new(to, vec![Dim::from(&dealt) + pile * height]));
            Stage::moving(source, dtype, sink)
        });
        items.push(Item::Nest(Nest { stages: stages.collect(), loops: vec![dealt] }));
        to
    })
}

fn is_transposed(load: &Access, across: &Index, along: &Index) -> bool {
    let is_near =
        |stride: &Dim| stride.as_constant().is_some_and(|it| it.abs() < SHORTEST_AXIS as i64);
    let [across, along] = [across, along].map(|index| load.index[0].stride_along(index));
    across.is_some_and(|it| it.is(1) || it.is(-1)) && along.is_some_and(|it| !is_near(&it))
}

/// The loop over the tiles of an axis, and that over one tile. A tile past the end is empty.
fn split(index: &Index, context: &mut Context) -> (Index, Index) {
    let tiles = context.index(longest(index).ceil_div(SIDE));
    let length = match index.extent.exact_div(&SIDE.into()).filter(|it| !it.has_indices()) {
        Some(_) => SIDE.into(),
        None => (&index.extent - Dim::from(&tiles) * SIDE).least(SIDE).greatest(0),
    };
    (tiles, context.index(length))
}
