//! Tiled transposition, for an elementwise kernel that reads across its operand's rows. A square
//! tile is read along the operand's rows into scratch memory, and then used along the result's.
//!
//! ```text
//! for r, c { y[r, c] = x[c, r] }      parallel R, C {
//!                                       for c < 32, r < 32 { t[c, r] = x[32 * C + c, 32 * R + r] }
//!                                       for r < 32, c < 32 { y[32 * R + r, 32 * C + c] = t[c, r] }
//!                                     }
//! ```

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, chain};

use super::share_rows;
use crate::loop_ir::{
    Access, Context, Item, LoopKernel, LoopProgram, Nest, Provenance, Role, Sink, Stmt, longest,
    points_of,
};
use crate::target::{MachineModel, TransposeTile};

pub(crate) fn tile_transposes(program: &mut LoopProgram, machine: &MachineModel) {
    for kernel in &mut program.kernels {
        tile(kernel, &mut program.context, machine);
    }
}

/// Leaves the kernel as it is unless its body is one nest of stores.
fn tile(kernel: &mut LoopKernel, context: &mut Context, machine: &MachineModel) {
    let ([], [Item::Nest(nest)]) = (&kernel.prologue[..], &mut kernel.body[..]) else { return };
    let mut loops = kernel.rows.iter().chain(&nest.loops).cloned().collect_vec();
    let Some(along) = loops.pop().filter(|_| !nest.loops.is_empty()) else { return };
    // Across a shorter axis, neighbouring points share their cache lines anyway.
    let shortest = machine.vector_lanes / 2;
    let is_long = |index: &Index| context.hint(&longest(index)) >= shortest as f64;
    let is_transposed = |load: &Access, across: &Index| {
        let is_near = |stride: &Dim| stride.as_constant().is_some_and(|it| it.abs() < shortest);
        let [across, along] = [across, &along].map(|index| load.flat().stride_along(index));
        across.is_some_and(|it| it.is(1) || it.is(-1)) && along.is_some_and(|it| !is_near(&it))
    };
    let candidates = |load: &Access| {
        let is_free = |index: &Index| is_long(index) && !along.extent.depends_on(index);
        loops.iter().position(|it| is_free(it) && is_transposed(load, it))
    };
    let is_regular =
        nest.stmts.iter().all(|it| matches!(it.sink, Sink::Store(_)) && it.is_affine())
            && is_long(&along)
            && loops.iter().all(|index| !index.extent.has_indices());
    let Some(position) = nest.loads().find_map(candidates).filter(|_| is_regular) else { return };
    let across = loops.remove(position);

    let TransposeTile { side, padding, deinterleaves } = machine.transpose;
    let [(tile_across, within_across), (tile_along, within_along)] =
        [&across, &along].map(|index| split(index, side, context));
    let cell = |row: &Index, column: &Index| vec![Dim::from(row) * (side + padding) + column];
    let provenance = nest.stmts[0].provenance.clone();
    let mut shuffles = Vec::new();
    // Each load, where it is copied to, and where it is then read.
    let mut copies: Vec<[Access; 3]> = Vec::new();
    for load in nest.loads_mut().filter(|load| is_transposed(load, &across)) {
        let known = copies.iter().position(|[from, ..]| from == load).unwrap_or_else(|| {
            let (dtype, elements) = (context.buffer(load.buffer).dtype, side * (side + padding));
            let tile = context.add_buffer(dtype, vec![elements.into()], Role::Scratch);
            let written = Access::new(tile, cell(&within_along, &within_across));
            let turned = deinterleaves.iter().fold(tile, |from, &ways| {
                deinterleaved(from, ways, &mut shuffles, &provenance, context)
            });
            let read = match turned == tile {
                true => written.clone(),
                false => Access::new(turned, cell(&within_across, &within_along)),
            };
            copies.push([load.clone(), written, read]);
            copies.len() - 1
        });
        *load = copies[known][2].clone();
    }
    let copy = |[from, to, _]: [Access; 3]| Stmt::copy(from, Sink::Store(to), &provenance, context);
    let mut reading = Nest {
        loops: vec![within_along.clone(), within_across.clone()],
        stmts: copies.into_iter().map(copy).collect(),
    };
    let values = [
        (across, Dim::from(&tile_across) * side + &within_across),
        (along, Dim::from(&tile_along) * side + &within_along),
    ];
    reading.substitute(&values);
    nest.substitute(&values);
    nest.loops = vec![within_across, within_along];
    kernel.body.splice(0..0, chain([Item::Nest(reading)], shuffles));

    kernel.rows = [loops, vec![tile_across, tile_along]].concat();
    let rows = points_of(&kernel.rows);
    kernel.tasks = Some(share_rows(&rows, &(&rows * (side * side)), context, &machine.fusion));
}

/// Adds a nest that deinterleaves a tile, which takes whole vectors and a shuffle, and gives the
/// buffer of its result.
fn deinterleaved(
    from: BufferId,
    ways: i64,
    items: &mut Vec<Item>,
    provenance: &Provenance,
    context: &mut Context,
) -> BufferId {
    let source = context.buffer(from).clone();
    let length = source.elements().floor_div(ways);
    let to = context.add_buffer(source.dtype, source.shape, source.role);
    let index = context.index(length.clone());
    let stmts = (0..ways).map(|way| {
        let sink = Sink::Store(Access::new(to, vec![&length * way + &index]));
        let source = Access::new(from, vec![Dim::from(&index) * ways + way]);
        Stmt::copy(source, sink, provenance, context)
    });
    items.push(Item::Nest(Nest { stmts: stmts.collect(), loops: vec![index] }));
    to
}

/// The loop over the tiles of an axis, and that over one tile. A tile past the end is empty.
fn split(index: &Index, side: i64, context: &mut Context) -> (Index, Index) {
    let tiles = context.index(longest(index).ceil_div(side));
    let length = match index.extent.exact_div(&side.into()).filter(|it| !it.has_indices()) {
        Some(_) => side.into(),
        None => (&index.extent - Dim::from(&tiles) * side).least(side).greatest(0),
    };
    (tiles, context.index(length))
}
