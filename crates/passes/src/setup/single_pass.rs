//! Lets the setup go over a weight once and in its own order, since the time to start is that of
//! moving the weights.

use std::cmp::Reverse;
use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Atom, Dim, Index};
use itertools::Itertools;

use crate::loops::{
    Access, Context, Expr, ExprId, Formula, Role, Sink, Stage, Step, Work, points_of, substituted,
};

/// The most expressions in a step that is inlined.
const MOST_EXPRS: usize = 8;

/// A reader may have this many times the elements that it reads, as padding gives it.
const MOST_GROWTH: f64 = 4.0;

/// Moves each short elementwise step into its only reader, such as a scaling into the packing.
pub(super) fn inline_maps(steps: Vec<Step>, context: &Context) -> Vec<Step> {
    let uses = steps.iter().flat_map(Step::accesses).counts_by(|(access, _)| access.buffer);
    let is_passed_once =
        |buffer: &BufferId| uses[buffer] == 2 && context.buffer(*buffer).role == Role::Temporary;
    let mut maps = HashMap::new();
    let mut done: Vec<Option<Step>> = Vec::new();
    for mut step in steps {
        let points = context.hint(&points_of(&step.loops));
        if let Work::Stage(stage) = &mut step.work {
            let is_reused =
                |buffer| points > MOST_GROWTH * context.hint(&context.buffer(buffer).elements());
            *stage = inlined(stage, |load| {
                let position: usize =
                    maps.remove(&load.buffer).filter(|_| !is_reused(load.buffer))?;
                done[position].take()
            });
        }
        maps.extend(mapped_buffer(&step).filter(is_passed_once).map(|it| (it, done.len())));
        done.push(Some(step));
    }
    done.into_iter().flatten().collect()
}

/// Orders a copy's outer loops as its largest operand lies in memory.
pub(super) fn follow_source(step: &mut Step, context: &Context) {
    let Work::Stage(stage @ Stage { sink: Sink::Store(_), .. }) = &step.work else { return };
    let size = |load: &&Access| context.buffer(load.buffer).elements().as_constant();
    let Some(source) = stage.formula.loads().max_by_key(size) else { return };
    let offset = context.offset(source);
    let stride = |index: &Index| offset.stride_along(index)?.as_constant().map(i64::abs);
    if let Some((_, outer)) = step.loops.split_last_mut()
        && outer.iter().all(|index| stride(index).is_some() && !index.extent.has_indices())
    {
        outer.sort_by_key(|index| Reverse(stride(index)));
    }
}

/// The buffer that a step fills with a short formula, one loop for each axis.
fn mapped_buffer(step: &Step) -> Option<BufferId> {
    let Stage { formula, sink: Sink::Store(to), .. } = step.stage()? else { return None };
    let loops = step.loops.iter().map(Dim::from).sorted();
    let has_loop_per_axis = to.index.iter().filter(|it| !it.is(0)).cloned().sorted().eq(loops);
    // Divisions that nest grow exponentially.
    let divides = |dim: &Dim| dim.any_atom(&mut |atom| matches!(atom, Atom::Div(..)));
    let is_short = formula.exprs().len() <= MOST_EXPRS
        && formula.bound_indices().next().is_none()
        && !formula.loads().flat_map(|load| &load.index).any(divides);
    (has_loop_per_axis && is_short).then_some(to.buffer)
}

/// `stage`, with the formula of the step that `producer` gives in the place of a load.
fn inlined(stage: &Stage, mut producer: impl FnMut(&Access) -> Option<Step>) -> Stage {
    let mut formula = Formula::default();
    let mut ids = Vec::new();
    for (expr, dtype) in stage.formula.exprs() {
        ids.push(match expr {
            Expr::Load(load) if let Some(map) = producer(load) => append(&mut formula, &map, load),
            _ => formula.push(renumbered(expr, &ids), *dtype),
        });
    }
    Stage { formula, value: ids[stage.value.0], sink: stage.sink.clone() }
}

/// Adds the computation of the element that `load` would read from the result of `map`.
fn append(formula: &mut Formula, map: &Step, load: &Access) -> ExprId {
    let Some(Stage { formula: own, value, sink: Sink::Store(to) }) = map.stage() else {
        unreachable!("a map is a stage that stores")
    };
    let axes = to.index.iter().zip(&load.index);
    let values = axes.filter_map(|(axis, position)| match axis.as_atom()? {
        Atom::Index(index) => Some((index.clone(), position.clone())),
        _ => None,
    });
    let (values, mut own) = (values.collect_vec(), own.clone());
    own.map_dims(&|dim| substituted(dim, &values));
    own.loads_mut().for_each(|inner| inner.guards.extend_from_slice(&load.guards));
    let mut ids = Vec::new();
    for (expr, dtype) in own.exprs() {
        ids.push(formula.push(renumbered(expr, &ids), *dtype));
    }
    ids[value.0]
}

fn renumbered(expr: &Expr, ids: &[ExprId]) -> Expr {
    let new = |id: &ExprId| ids[id.0];
    match expr {
        Expr::Constant(_) | Expr::Position(_) | Expr::Holds(_) | Expr::Load(_) => expr.clone(),
        Expr::Bind(index, x) => Expr::Bind(index.clone(), new(x)),
        Expr::Unary(op, x) => Expr::Unary(*op, new(x)),
        Expr::Binary(op, a, b) => Expr::Binary(*op, new(a), new(b)),
        Expr::MulAdd(a, b, c) => Expr::MulAdd(new(a), new(b), new(c)),
        Expr::Compare(op, a, b) => Expr::Compare(*op, new(a), new(b)),
        Expr::Select(condition, a, b) => Expr::Select(new(condition), new(a), new(b)),
        Expr::Cast(x) => Expr::Cast(new(x)),
        Expr::Widen(x) => Expr::Widen(new(x)),
    }
}
