//! Rewrites a region to work on one tile in each turn. A sum along a tiled axis, such as a weight's
//! gradient, starts from zero before the first turn, and each turn adds to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use gradfuse_ir::plan::{BufferId, Turns};
use gradfuse_ir::{Dim, ReduceOp};
use itertools::{Itertools, chain, izip};

use super::axes::{TiledAxis, largest, passed_on, tile_buffers};
use super::region::Region;
use crate::loop_ir::{
    Access, Context, Expr, Item, LoopKernel, LoopProgram, Matmul, Provenance, Role, Sink, Stmt,
    point_at,
};
use crate::target::RepeatLimits;

/// The part of an axis that the current turn takes.
struct Cut<'a> {
    axis: &'a TiledAxis,
    start: Dim,
    length: Dim,
}

/// The items that take a region's place.
struct Tiling<'a> {
    cuts: Vec<Cut<'a>>,
    context: &'a mut Context,
    before: Vec<Item>,
    repeated: Vec<Item>,
    after: Vec<Item>,
}

/// `None` if one tile would always do.
pub(super) fn tiled(
    region: &Region,
    axes: &[TiledAxis],
    program: &mut LoopProgram,
    limits: &RepeatLimits,
) -> Option<Vec<LoopKernel>> {
    let items = region.items(program);
    let (largest, buffers) = (largest(&passed_on(&items), program)?, tile_buffers(&items));
    let items = items.into_iter().cloned().collect_vec();
    let context = &mut program.context;
    let (turns, cuts) = turns_over(tile_sizes(axes, largest, context, limits), limits, context)?;

    let (before, repeated, after) = Default::default();
    let mut tiling = Tiling { cuts, context, before, repeated, after };
    let tiles: BTreeMap<_, _> = buffers.iter().map(|&it| (it, tiling.tile_of(it))).collect();
    let last_writers: BTreeMap<_, _> = izip!(0.., &items)
        .flat_map(|(at, item)| {
            item.accesses().into_iter().filter(|it| it.1).map(move |it| (it.0.buffer, at))
        })
        .collect();
    for (at, item) in items.into_iter().enumerate() {
        let provenance = item.provenances()[0].own();
        let combiner = item.stmt().and_then(|stmt| stmt.sink.combiner());
        tiling.add(item, at, &tiles);
        for (&whole, &tile) in &tiles {
            if region.escaping.contains(&whole) && last_writers[&whole] == at {
                tiling.publish(tile, whole, combiner, &provenance);
            }
        }
    }
    let (Tiling { before, repeated, after, .. }, turns) = (tiling, Some(Arc::new(turns)));
    let [before, after] = [before, after].map(|items| items.into_iter().map(LoopKernel::from));
    let repeated = repeated.into_iter().map(|item| LoopKernel::repeated(item, &turns));
    Some(chain!(before, repeated, after).collect())
}

/// A tile takes as much of the innermost axis as it has room for, and only then more of the next.
fn tile_sizes<'a>(
    axes: &'a [TiledAxis],
    largest: BufferId,
    context: &Context,
    limits: &RepeatLimits,
) -> Vec<(&'a TiledAxis, Dim)> {
    let shape = context.buffer(largest).shape.iter().enumerate();
    let whole = shape.filter(|(at, _)| axes.iter().all(|axis| axis.in_buffers[&largest] != *at));
    let whole = whole.map(|(_, length)| length.clone()).collect_vec();
    let least = context.longest(whole.iter().cloned()) * limits.tile_rows;
    let mut room =
        least.greatest(limits.tile_elements).floor_div(whole.iter().product::<Dim>().greatest(1));
    let mut sizes = Vec::new();
    for axis in axes.iter().rev() {
        let (length, most) = (axis.length(), room.greatest(1));
        if !(&most - length).is_nonnegative() {
            sizes.insert(0, (axis, length.ceil_div(length.ceil_div(most).greatest(1)).greatest(1)));
        }
        room = room.floor_div(length.greatest(1));
    }
    sizes
}

/// The turns that add to the same sums are consecutive, and make a strand.
fn turns_over<'a>(
    mut sizes: Vec<(&'a TiledAxis, Dim)>,
    limits: &RepeatLimits,
    context: &mut Context,
) -> Option<(Turns, Vec<Cut<'a>>)> {
    sizes.sort_by_key(|(axis, _)| axis.is_summed);
    let counts = sizes.iter().map(|(axis, size)| axis.length().ceil_div(size)).collect_vec();
    let count = counts.iter().cloned().reduce(|a, b| a * b)?;
    let in_order =
        izip!(&sizes, &counts).filter(|((axis, _), _)| axis.is_summed || !limits.has_strands);
    let strand = in_order.map(|(_, count)| count).product();
    let (counter, turn) = context.symbol("turn", &count);
    let (mut dims, mut cuts) = (Vec::new(), Vec::new());
    for ((axis, size), number) in izip!(sizes, point_at(turn, &counts)) {
        let (name, start) = context.symbol("start", axis.length());
        dims.push((name, number * &size));
        let mut length = size.clone();
        if !axis.length().modulo(&size).is(0) {
            let name;
            (name, length) = context.symbol("length", &size);
            dims.push((name, (axis.length() - &start).least(size)));
        }
        cuts.push(Cut { axis, start, length });
    }
    Some((Turns { counter, count, strand, dims }, cuts))
}

impl Tiling<'_> {
    fn tile_of(&mut self, whole: BufferId) -> BufferId {
        let mut buffer = self.context.buffer(whole).clone();
        for cut in &self.cuts {
            if let Some(&axis) = cut.axis.in_buffers.get(&whole) {
                buffer.shape[axis] = cut.length.clone();
            }
        }
        self.context.add_buffer(buffer.dtype, buffer.shape, Role::Temporary)
    }

    /// Adds the region's item number `at`.
    fn add(&mut self, mut item: Item, at: usize, tiles: &BTreeMap<BufferId, BufferId>) {
        if let Item::Matmul(matmul) = &mut item
            && self.cuts.iter().any(|cut| matmul.k.contains(&cut.axis.loops[at]))
        {
            self.sum_over_turns(matmul);
        }
        for Cut { axis, start, length } in &self.cuts {
            let within = self.context.index(length.clone());
            item.update_accesses(&mut |access| {
                if let Some(&own) = axis.in_buffers.get(&access.buffer) {
                    access.index[own] = Dim::from(&within);
                }
            });
            item.narrow(&axis.loops[at], start, &within);
        }
        item.update_accesses(&mut |it| it.buffer = *tiles.get(&it.buffer).unwrap_or(&it.buffer));
        self.repeated.push(item);
    }

    /// The epilogue has to wait for the last turn, unless all it does is store the sums.
    fn sum_over_turns(&mut self, matmul: &mut Matmul) {
        if !matches!(&matmul.epilogue[..], [only] if only.exprs.all().len() == 1) {
            self.after.extend(matmul.detach_epilogue(self.context));
        }
        self.accumulate(&mut matmul.epilogue[0], ReduceOp::Sum);
    }

    /// Copies a tile to its place in the `whole`. If other turns have the same place, `combiner`
    /// joins what they leave there.
    fn publish(
        &mut self,
        tile: BufferId,
        whole: BufferId,
        combiner: Option<ReduceOp>,
        provenance: &Provenance,
    ) {
        let (loops, position) = self.context.loops_over(&self.context.buffer(tile).shape.clone());
        let (mut to, mut is_shared) = (Access::new(whole, position.clone()), false);
        for cut in &self.cuts {
            match cut.axis.in_buffers.get(&whole) {
                Some(&axis) => to.index[axis] = &position[axis] + &cut.start,
                None => is_shared = true,
            }
        }
        let mut stmt =
            Stmt::copy(Access::new(tile, position), Sink::Store(to), provenance, self.context);
        if let Some(op) = combiner.filter(|_| is_shared) {
            self.accumulate(&mut stmt, op);
        }
        self.repeated.push(Item::single(loops, stmt));
    }

    /// Has a store combine its value with what the earlier turns have stored.
    fn accumulate(&mut self, stmt: &mut Stmt, op: ReduceOp) {
        let (to, dtype) = (stmt.sink.target().expect("it stores").clone(), stmt.dtype());
        let (loops, position) =
            self.context.loops_over(&self.context.buffer(to.buffer).shape.clone());
        let every = Sink::Store(Access::new(to.buffer, position));
        let clearing =
            Stmt::single(Expr::Constant(op.identity(dtype)), dtype, every, &stmt.provenance.own());
        self.before.push(Item::single(loops, clearing));

        let so_far = Access { buffer: self.context.previous(to.buffer), ..to };
        let so_far = stmt.exprs.push(Expr::Load(so_far), dtype);
        stmt.value = stmt.exprs.push(Expr::Binary(op.combiner(), so_far, stmt.value), dtype);
    }
}
