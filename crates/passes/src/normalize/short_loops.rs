//! Lengthens innermost loops that are too short for vectors, such as the few channels of one group
//! in a channels-last norm. What keeps such a loop from collapsing into the next is often a small
//! operand or result, which is then broadcast in memory to the layout of the large ones.
//!
//! ```text
//! for p, g, j < 4 { y[p, g, j] = x[p, g, j] - m[g] }      for g, j { t[4 * g + j] = m[g] }
//!                                                         for p, c { y[p, c] = x[p, c] - t[c] }
//! ```

use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Atom, Dim, Index};
use itertools::Itertools;

use crate::loop_ir::{
    Access, Context, Item, LoopProgram, Nest, Role, Sink, Stmt, joins, points_of, position_in,
};
use crate::target::MachineModel;

/// How many times smaller than the nest an operand must be to be worth a copy.
const LEAST_REUSE: f64 = 16.0;

/// The copies that exist, by the element that each holds at its loops, numbered from 0. Nests that
/// read the same copy can still share their work.
type Copies = HashMap<(BufferId, Vec<Dim>, Vec<Index>), BufferId>;

/// Leaves the nests of scans, where a copy would have to be made for each sample and step.
pub(crate) fn lengthen_loops(program: &mut LoopProgram, machine: &MachineModel) {
    let (longest_short, mut copies) = (2.0 * machine.vector_lanes as f64, Copies::new());
    program.rewrite_items(|items, context| {
        let lengthened = items.into_iter().flat_map(|item| match item {
            Item::Nest(nest)
                if let Some(first) = collapsible_from(&nest, longest_short, context) =>
            {
                lengthened(nest, first, &mut copies, context)
            }
            item => vec![item],
        });
        lengthened.collect()
    });
}

/// The items that do the work of `nest`, with its loops from `first` on as one.
fn lengthened(
    mut nest: Nest,
    first: usize,
    copies: &mut Copies,
    context: &mut Context,
) -> Vec<Item> {
    let parts = nest.loops.split_off(first);
    let joined = context.index(points_of(&parts));
    let stmt = &mut nest.stmts[0];
    let (mut before, mut after) = (Vec::new(), Vec::new());

    // The loops of a nest between `access` and its copy, and the shape and the index of that.
    let layout = |access: &Access, context: &Context| {
        let offset = context.offset(access);
        let ids = access.index_ids();
        let outer = nest.loops.iter().filter(|index| ids.contains(&index.id)).collect_vec();
        let shape = outer.iter().copied().chain([&joined]).map(|it| it.extent.clone());
        let index = outer.iter().map(|&it| it.into()).chain([position_in(&parts)]);
        let loops = outer.iter().copied().chain(&parts).cloned().collect_vec();
        (!is_linear(&offset, &parts)).then(|| (loops, shape.collect(), index.collect_vec()))
    };
    for load in stmt.exprs.loads_mut() {
        let Some((loops, shape, index)) = layout(load, context) else { continue };
        let copy = *copies.entry(load.up_to_names(&loops)).or_insert_with(|| {
            let copy =
                context.add_buffer(context.buffer(load.buffer).dtype, shape, Role::Temporary);
            let sink = Sink::Store(Access::new(copy, index.clone()));
            before.push(Item::single(
                loops,
                Stmt::copy(load.clone(), sink, &stmt.provenance, context),
            ));
            copy
        });
        *load = Access::new(copy, index);
    }
    let (dtype, sink) = (stmt.dtype(), stmt.sink.clone());
    if let Some(to) = stmt.sink.target_mut()
        && let Some((loops, shape, index)) = layout(to, context)
    {
        *to = Access::new(context.add_buffer(dtype, shape, Role::Temporary), index);
        after.push(Item::single(loops, Stmt::copy(to.clone(), sink, &stmt.provenance, context)));
    }

    let mut rest = Dim::from(&joined);
    let mut digits = Vec::new();
    for part in parts[1..].iter().rev() {
        digits.push((part.clone(), rest.modulo(&part.extent)));
        rest = rest.floor_div(&part.extent);
    }
    digits.push((parts[0].clone(), rest));
    nest.substitute(&digits);
    nest.loops.push(joined);
    [before, vec![Item::Nest(nest)], after].concat()
}

/// The position of the loop that the short ones could join, if only small accesses are in the way.
fn collapsible_from(nest: &Nest, longest_short: f64, context: &Context) -> Option<usize> {
    let (stmt, loops) = (&nest.stmts[0], &nest.loops);
    let breaks = |at: &usize| !stmt.can_collapse(&loops[*at], &loops[at + 1], context);
    let first = (0..loops.len().checked_sub(1)?).rfind(breaks)?;
    let run = points_of(&loops[first + 1..]);
    // The share of an open dim that falls to one group.
    let is_share =
        matches!(run.as_atom(), Some(Atom::Div(whole, _)) if whole.as_symbol().is_some());
    let is_plain = (is_share || run.as_constant().is_some_and(|run| run > 0))
        && context.hint(&run) <= longest_short
        && matches!(stmt.sink, Sink::Store(_) | Sink::Reduce { .. })
        && stmt.is_affine()
        && stmt.exprs.positions().all(|dim| is_linear(dim, &loops[first..]));
    let is_free = |(access, _): (&Access, bool)| {
        let offset = context.offset(access);
        let reused = loops[..first].iter().filter(|index| !offset.depends_on(index));
        let reuse: f64 = reused.map(|index| context.hint(&index.extent)).product();
        access.guards.is_empty() && (is_linear(&offset, &loops[first..]) || reuse >= LEAST_REUSE)
    };
    (is_plain && stmt.accesses().all(is_free)).then_some(first)
}

fn is_linear(dim: &Dim, loops: &[Index]) -> bool {
    loops.iter().tuple_windows().all(|(outer, inner)| joins(dim, outer, inner))
}
