//! Reductions and scatters that cannot be finished in registers, and so add onto memory.

use gradfuse_ir::{DType, Dim, Index, ReduceOp};
use itertools::Itertools;

use super::nest::inner_run;
use crate::loops::{
    Access, Context, Expr, Role, Sink, Stage, Step, Work, longest, points_of, row_major_offset,
};

/// The most f32 values that are added one by one onto an element. Rounding errors grow with this.
pub(super) const MAX_TERMS: i64 = 2048;

/// The steps that do the work of `step`, whose indices are flat.
pub(super) fn accumulate_in_memory(mut step: Step, context: &mut Context) -> Vec<Step> {
    let Work::Stage(stage) = &mut step.work else { return vec![step] };
    let Some(mut to) = stage.sink.target().cloned() else { return vec![step] };
    let (run, moves) = inner_run(&step.loops, stage);
    let in_memory = &step.loops[..step.loops.len() - if moves { 0 } else { run }];
    let (mut kept, summed): (Vec<Index>, Vec<Index>) =
        in_memory.iter().cloned().partition(|index| to.index[0].depends_on(index));
    let terms = points_of(&summed);
    let excess = terms - MAX_TERMS;
    let may_be_inexact = stage.sink.combiner() == Some(ReduceOp::Sum)
        && stage.dtype() == DType::F32
        && excess.range().1 > 0;
    match &mut stage.sink {
        Sink::Reduce { .. } if may_be_inexact => {
            let (position, sink) = (kept.iter().map(Dim::from).collect_vec(), stage.sink.clone());
            in_f64(step, kept, &position, sink, context).into()
        }
        Sink::Reduce { accumulates, .. } if !*accumulates && !summed.is_empty() => {
            *accumulates = true;
            vec![initial_fill(&step, kept, to), step]
        }
        &mut Sink::Scatter { accumulates, .. } => {
            let chosen =
                stage.formula.bound_indices().last().expect("the data chooses the element");
            let every = context.index(chosen.extent.clone());
            to.index[0] = to.index[0].with_index(chosen, &Dim::from(&every));
            let is_innermost = to.index[0].stride_along(&every).is_some_and(|stride| stride.is(1));
            let at = if is_innermost { kept.len() } else { 0 };
            let mut position = kept.iter().map(Dim::from).collect_vec();
            position.insert(at, chosen.into());
            kept.insert(at, every);

            let fill = (!accumulates).then(|| initial_fill(&step, kept.clone(), to.clone()));
            let mut steps = Vec::from_iter(fill);
            // Passes over all the elements in f64 are costly, so a run makes them only if it must.
            let is_long = if may_be_inexact { excess.least(1).greatest(0) } else { 0.into() };
            if !is_long.is(0) {
                let sink = Sink::Reduce { op: ReduceOp::Sum, to, accumulates: true };
                let parts = in_f64(step.clone(), kept, &position, sink, context);
                steps.extend(parts.map(|part| only_if(&is_long, part, context)));
            }
            steps.extend((!is_long.is(1)).then(|| only_if(&(-is_long + 1), step, context)));
            steps
        }
        _ => vec![step],
    }
}

/// Sums at `position` in scratch memory of f64, which `kept` spans, and rounds once into `sink`.
fn in_f64(
    mut step: Step,
    kept: Vec<Index>,
    position: &[Dim],
    sink: Sink,
    context: &mut Context,
) -> [Step; 3] {
    let Work::Stage(stage) = &mut step.work else { unreachable!("a reduction is a stage") };
    let shape = kept.iter().map(longest).collect_vec();
    let buffer = context.add_buffer(DType::F64, vec![shape.iter().product()], Role::Scratch);
    let at = |position: &[Dim]| Access::new(buffer, vec![row_major_offset(position, &shape)]);
    let sums = at(&kept.iter().map(Dim::from).collect_vec());

    stage.value = stage.formula.push(Expr::Widen(stage.value), DType::F64);
    stage.sink = match stage.sink {
        Sink::Scatter { op, .. } => Sink::Scatter { op, to: at(position), accumulates: true },
        _ => Sink::Reduce { op: ReduceOp::Sum, to: at(position), accumulates: true },
    };
    let mut rounded = Stage::moving(sums.clone(), DType::F64, sink);
    rounded.cast(DType::F32);
    let work = Work::Stage(rounded);
    let rounding = Step { label: step.label.clone(), loops: kept.clone(), work };
    [initial_fill(&step, kept, sums), step, rounding]
}

/// Multiplies the outermost loop by a `flag` that is 0 or 1.
fn only_if(flag: &Dim, mut step: Step, context: &mut Context) -> Step {
    if let Some(outermost) = step.loops.first().filter(|_| !flag.is(1)).cloned() {
        step.loops[0] = context.index(&outermost.extent * flag);
        step.substitute(&[(outermost, Dim::from(&step.loops[0]))]);
    }
    step
}

/// A step that stores the identity of the way in which `step` combines values.
pub(super) fn initial_fill(step: &Step, loops: Vec<Index>, to: Access) -> Step {
    let stage = step.stage().expect("only a stage combines values");
    let identity = stage.sink.combiner().expect("it combines values").identity(stage.dtype());
    let work = Work::Stage(Stage::single(Expr::Constant(identity), stage.dtype(), Sink::Store(to)));
    Step { label: step.label.clone(), loops, work }
}
