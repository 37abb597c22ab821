//! Makes explicit the reductions and scatters that cannot be finished in registers, and so add onto
//! memory. They get a nest that clears it first. A long sum of f32 goes through scratch of f64.
//!
//! ```text
//! for r, c { s[c] = reduce_sum(x[r, c]) }      for c { s[c] = 0 }
//!                                              for r, c { s[c] <- reduce_sum(x[r, c]) }
//! ```

use gradfuse_ir::{DType, Dim, Index, ReduceOp};
use itertools::Itertools;

use crate::loop_ir::{
    Access, Context, Expr, Item, LoopKernel, LoopProgram, Nest, Role, Sink, Stmt, longest,
    points_of, row_major_offset,
};
use crate::target::MachineModel;

/// The most f32 values that are added one by one onto an element. Rounding errors grow with this.
pub(super) const MAX_TERMS: i64 = 2048;

pub(crate) fn accumulate_in_memory(program: &mut LoopProgram, _: &MachineModel) {
    for items in program.kernels.iter_mut().flat_map(LoopKernel::parts_mut) {
        expand_all(items, &mut program.context);
    }
}

fn expand_all(items: &mut Vec<Item>, context: &mut Context) {
    for mut item in std::mem::take(items) {
        match item {
            Item::Nest(nest) => items.extend(expanded(nest, context).into_iter().map(Item::Nest)),
            Item::Serial(ref mut serial) => {
                expand_all(&mut serial.body, context);
                items.push(item);
            }
            Item::Matmul(_) => items.push(item),
        }
    }
}

/// The nests that do the work of one with a single statement.
fn expanded(mut nest: Nest, context: &mut Context) -> Vec<Nest> {
    let (run, moves) = nest.inner_run(&nest.stmts[0]);
    let stmt = &mut nest.stmts[0];
    let Some(mut to) = stmt.sink.target().cloned() else { return vec![nest] };
    let in_memory = &nest.loops[..nest.loops.len() - if moves { 0 } else { run }];
    let (mut kept, summed): (Vec<Index>, Vec<Index>) =
        in_memory.iter().cloned().partition(|index| to.flat().depends_on(index));
    let excess = points_of(&summed) - MAX_TERMS;
    let may_be_inexact = stmt.sink.combiner() == Some(ReduceOp::Sum)
        && stmt.dtype() == DType::F32
        && excess.range().1 > 0;
    match &mut stmt.sink {
        Sink::Reduce { .. } if may_be_inexact => {
            let (position, sink) = (kept.iter().map(Dim::from).collect_vec(), stmt.sink.clone());
            in_f64(nest, kept, &position, sink, context).into()
        }
        Sink::Reduce { accumulates, .. } if !*accumulates && !summed.is_empty() => {
            *accumulates = true;
            vec![clearing(&nest, kept, to), nest]
        }
        Sink::Scatter { accumulates, .. } => {
            let is_cleared = std::mem::replace(accumulates, true);
            let chosen = stmt.exprs.bound_indices().last().expect("the data chooses the element");
            let every = context.index(chosen.extent.clone());
            to.index = vec![to.flat().with_index(chosen, &Dim::from(&every))];
            let is_innermost = to.flat().stride_along(&every).is_some_and(|stride| stride.is(1));
            let at = if is_innermost { kept.len() } else { 0 };
            let mut position = kept.iter().map(Dim::from).collect_vec();
            position.insert(at, chosen.into());
            kept.insert(at, every);

            let mut nests =
                Vec::from_iter((!is_cleared).then(|| clearing(&nest, kept.clone(), to.clone())));
            // Passes over all the elements in f64 are costly, so a run makes them only if it must.
            let is_long = if may_be_inexact { excess.least(1).greatest(0) } else { 0.into() };
            if !is_long.is(0) {
                let sink = Sink::Reduce { op: ReduceOp::Sum, to, accumulates: true };
                let parts = in_f64(nest.clone(), kept, &position, sink, context);
                nests.extend(parts.map(|part| only_if(&is_long, part, context)));
            }
            nests.extend((!is_long.is(1)).then(|| only_if(&(-is_long + 1), nest, context)));
            nests
        }
        Sink::Reduce { .. } | Sink::Store(_) | Sink::Check { .. } => vec![nest],
    }
}

/// Sums at `position` in scratch memory of f64, which `kept` spans, and rounds once into `sink`.
fn in_f64(
    mut nest: Nest,
    kept: Vec<Index>,
    position: &[Dim],
    sink: Sink,
    context: &mut Context,
) -> [Nest; 3] {
    let shape = kept.iter().map(longest).collect_vec();
    let buffer = context.add_buffer(DType::F64, vec![shape.iter().product()], Role::Scratch);
    let at = |position: &[Dim]| Access::new(buffer, vec![row_major_offset(position, &shape)]);
    let sums = at(&kept.iter().map(Dim::from).collect_vec());

    let stmt = &mut nest.stmts[0];
    stmt.value = stmt.exprs.push(Expr::Widen(stmt.value), DType::F64);
    stmt.sink = match stmt.sink {
        Sink::Scatter { op, .. } => Sink::Scatter { op, to: at(position), accumulates: true },
        _ => Sink::Reduce { op: ReduceOp::Sum, to: at(position), accumulates: true },
    };
    let mut rounded = Stmt::copy(sums.clone(), sink, &stmt.provenance.own(), context);
    rounded.cast(DType::F32);
    [clearing(&nest, kept.clone(), sums), nest, Nest { loops: kept, stmts: vec![rounded] }]
}

/// Multiplies the outermost loop by a `flag` that is 0 or 1.
fn only_if(flag: &Dim, mut nest: Nest, context: &mut Context) -> Nest {
    if let Some(outermost) = nest.loops.first().filter(|_| !flag.is(1)).cloned() {
        nest.loops[0] = context.index(&outermost.extent * flag);
        nest.substitute(&[(outermost, Dim::from(&nest.loops[0]))]);
    }
    nest
}

fn clearing(reduction: &Nest, loops: Vec<Index>, to: Access) -> Nest {
    Nest { loops, stmts: vec![reduction.stmts[0].initializer(to)] }
}
