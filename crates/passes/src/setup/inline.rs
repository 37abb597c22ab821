//! Inlines each short elementwise nest of the setup into its only reader, such as a scaling into
//! the packing. The time to start is that of moving the weights, so each should move once.

use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Atom, Dim};
use itertools::Itertools;

use crate::loop_ir::{
    Access, Context, Expr, ExprDag, ExprId, Item, LoopProgram, Role, Sink, Stmt, points_of,
    substituted,
};
use crate::target::MachineModel;

/// The most expressions in a statement that is inlined.
const MOST_EXPRS: usize = 8;

/// A reader may have this many times the elements that it reads, as padding gives it.
const MOST_GROWTH: f64 = 4.0;

pub(crate) fn inline_maps(setup: &mut LoopProgram, _: &MachineModel) {
    setup.rewrite_items(|items, context| with_maps_inlined(items, context));
}

fn with_maps_inlined(items: Vec<Item>, context: &Context) -> Vec<Item> {
    let uses = items.iter().flat_map(Item::accesses).counts_by(|(access, _)| access.buffer);
    let is_passed_once =
        |buffer: &BufferId| uses[buffer] == 2 && context.buffer(*buffer).role == Role::Temporary;
    let mut maps = HashMap::new();
    let mut done: Vec<Option<Item>> = Vec::new();
    for mut item in items {
        let points = context.hint(&points_of(item.loops()));
        if let Some(stmt) = item.stmt_mut() {
            let is_reused =
                |buffer| points > MOST_GROWTH * context.hint(&context.buffer(buffer).elements());
            *stmt = inlined(stmt, |load| {
                let position: usize =
                    maps.remove(&load.buffer).filter(|_| !is_reused(load.buffer))?;
                done[position].take()?.stmt().cloned()
            });
        }
        maps.extend(mapped_buffer(&item).filter(is_passed_once).map(|it| (it, done.len())));
        done.push(Some(item));
    }
    done.into_iter().flatten().collect()
}

/// The buffer that an item fills with a short expression, one loop for each axis.
fn mapped_buffer(item: &Item) -> Option<BufferId> {
    let stmt @ Stmt { exprs, sink: Sink::Store(to), .. } = item.stmt()? else { return None };
    let loops = item.loops().iter().map(Dim::from).sorted();
    let has_loop_per_axis = to.index.iter().filter(|it| !it.is(0)).cloned().sorted().eq(loops);
    // Divisions that nest grow exponentially.
    let divides = |dim: &Dim| dim.any_atom(&mut |atom| matches!(atom, Atom::Div(..)));
    let is_short = exprs.all().len() <= MOST_EXPRS
        && stmt.is_affine()
        && !exprs.loads().flat_map(|load| &load.index).any(divides);
    (has_loop_per_axis && is_short).then_some(to.buffer)
}

/// `stmt`, with the expression of the map that `producer` gives in the place of a load.
fn inlined(stmt: &Stmt, mut producer: impl FnMut(&Access) -> Option<Stmt>) -> Stmt {
    let (mut exprs, mut provenance) = (ExprDag::default(), stmt.provenance.clone());
    let mut ids = Vec::new();
    for (expr, dtype) in stmt.exprs.all() {
        ids.push(match expr {
            Expr::Load(load) if let Some(map) = producer(load) => {
                provenance = provenance.including(&map.provenance);
                append(&mut exprs, map, load)
            }
            _ => exprs.push(expr.with_operands(&ids), *dtype),
        });
    }
    Stmt { exprs, value: ids[stmt.value.0], sink: stmt.sink.clone(), provenance }
}

/// Adds the computation of the element that `load` would read from the result of `map`.
fn append(exprs: &mut ExprDag, mut map: Stmt, load: &Access) -> ExprId {
    let axes = map.sink.target().into_iter().flat_map(|to| &to.index).zip(&load.index);
    let values = axes.filter_map(|(axis, position)| match axis.as_atom()? {
        Atom::Index(index) => Some((index.clone(), position.clone())),
        _ => None,
    });
    let values = values.collect_vec();
    map.exprs.map_dims(&|dim| substituted(dim, &values));
    map.exprs.loads_mut().for_each(|inner| inner.guards.extend_from_slice(&load.guards));
    let mut ids = Vec::new();
    for (expr, dtype) in map.exprs.all() {
        ids.push(exprs.push(expr.with_operands(&ids), *dtype));
    }
    ids[map.value.0]
}
