//! Fits the loops of a stage to the memory that it touches.

use gradfuse_ir::{Atom, Dim, Index};

use super::{Context, Role, Sink, Stage, Step};

/// Splitting the innermost loop into runs shorter than this would spoil its vectors.
const SHORTEST_INNER_RUN: i64 = 8;

pub(super) fn refine(mut step: Step, context: &mut Context) -> Step {
    while let Some((position, run)) =
        step.stage().and_then(|stage| divided_in_loads(stage, &step.loops, context))
    {
        let whole = step.loops[position].clone();
        let (outer, inner) =
            (context.index(whole.extent.floor_div(&run)), context.index(run.clone()));
        step.substitute(&[(whole, run * &outer + &inner)]);
        step.loops.splice(position..=position, [outer, inner]);
    }
    if let Some(position) =
        step.stage().and_then(|stage| contiguous_loop(stage, &step.loops, context))
    {
        let innermost = step.loops.remove(position);
        step.loops.push(innermost);
    }
    step
}

fn divided_in_loads(stage: &Stage, loops: &[Index], context: &Context) -> Option<(usize, Dim)> {
    let search = |dim: &Dim| divided_loop(dim, loops, SHORTEST_INNER_RUN);
    stage.formula.loads().find_map(|access| match context.buffer(access.buffer).role {
        Role::Input(_) | Role::Constant(_) => search(&context.offset(access)),
        _ => access.index.iter().find_map(search),
    })
}

/// A loop that a reshape divides evenly, as a group norm does its channels, and the length of its
/// runs. Two loops in its place remove the division from `dim`, and line the stage up with those on
/// the other side of the reshape.
pub(super) fn divided_loop(
    dim: &Dim,
    loops: &[Index],
    shortest_inner: i64,
) -> Option<(usize, Dim)> {
    let mut found = None;
    dim.for_each_atom(|atom| {
        let Atom::Div(dividend, run) = atom else { return };
        let Some(position) = loops.iter().position(|index| Dim::from(index) == *dividend) else {
            return;
        };
        let is_short = run.as_constant().is_some_and(|run| run < shortest_inner);
        let divides = !run.has_indices() && loops[position].extent.exact_div(run).is_some();
        if divides && !(is_short && position + 1 == loops.len()) {
            found.get_or_insert((position, run.clone()));
        }
    });
    found
}

/// For a reduction, the loop that walks its largest operand in memory order.
fn contiguous_loop(stage: &Stage, loops: &[Index], context: &Context) -> Option<usize> {
    let Sink::Reduce { .. } = stage.sink else { return None };
    let size =
        |access: &&super::Access| context.hint(&context.buffer(access.buffer).elements()) as i64;
    let offset = context.offset(stage.formula.loads().max_by_key(size)?);
    // A window's taps and its positions both do.
    let walks = |&at: &usize| offset.stride_along(&loops[at]).is_some_and(|stride| stride.is(1));
    (0..loops.len()).filter(walks).max_by_key(|&at| context.hint(&loops[at].extent) as i64)
}
