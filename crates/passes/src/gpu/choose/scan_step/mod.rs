//! Keeps a scan's time step in registers. Each step waits for the one before, so all that counts is
//! its latency: few barriers, and no wait for memory.
//!
//! ```text
//! serial t {                                   load a[s], x[0, s] and x[1, s]
//!   for s { b[s] = f(a[s], x[t, s]) }          serial t {
//!   for s { a[s] = b[s] + b[s - 1] }             start to load x[t + 2, s]
//! }                                              b = f(a, x); publish b; barrier
//!                                                a = b + published[s - 1]
//!                                              }
//! ```
//!
//! Published values alternate between two halves of their memory, so no barrier guards its reuse.

mod fission;
mod grid;

use gradfuse_ir::plan::BufferId;
use itertools::{Itertools, chain};

use crate::gpu::schedule::step::{StepResult, StepSchedule, StepStmt, moving};
use crate::loop_ir::{Context, Expr, Item, Role, Serial, Sink};
use crate::target::Gpu;
use crate::target::gpu::WARP;

/// The most values that a thread holds from one step to the next.
const MAX_HELD: usize = 112;

/// The most that one step publishes, in both halves together.
const MAX_SHARED_BYTES: usize = 20 << 10;

/// A step for each of the scans in `items`, at any depth, that can have one.
pub(super) fn choose_all(items: &[Item], context: &mut Context, gpu: &Gpu) -> Vec<StepSchedule> {
    let steps = items.iter().flat_map(|item| match item {
        Item::Serial(serial) => match choose(serial, context, gpu) {
            Some(step) => vec![step],
            None => choose_all(&serial.body, context, gpu),
        },
        Item::Nest(_) | Item::Matmul(_) => Vec::new(),
    });
    steps.collect()
}

/// What the step's published values and partial results take.
pub(super) fn shared_bytes(step: &StepSchedule) -> Vec<usize> {
    let of_stmt = |it: &StepStmt| {
        let elements = chain(it.published, it.partials(step.grid));
        elements.map(|count| 2 * count as usize * it.stmt.dtype().size()).collect_vec()
    };
    step.stmts.iter().flat_map(of_stmt).collect()
}

/// The buffers that the step leaves untouched.
pub(super) fn in_registers(step: &StepSchedule) -> impl Iterator<Item = BufferId> {
    step.stmts.iter().filter(|it| it.result == StepResult::Local).map(|it| it.target().buffer)
}

fn choose(serial: &Serial, context: &mut Context, gpu: &Gpu) -> Option<StepSchedule> {
    // The halves of a shorter scan's carries may have been simplified away.
    let time = serial.loops.iter().exactly_one().ok().filter(|it| it.extent.range().1 > 2)?.clone();
    let nests: Vec<_> = serial.body.iter().map(Item::nest).collect::<Option<_>>()?;
    let placed = grid::on_axes(&nests, context)?.into_iter().map(|(stmt, axes)| {
        let to = stmt.sink.target()?;
        let result = match to.flat().depends_on(&time) {
            _ if context.buffer(to.buffer).role == Role::Forwarded => StepResult::Local,
            _ if serial.double_buffers.contains(&to.buffer) => StepResult::Carry,
            true => StepResult::Output,
            false => StepResult::Local,
        };
        Some(StepStmt::new(stmt, axes, result))
    });
    let stmts = without_clearing(placed.collect::<Option<_>>()?)?;
    if !stmts.iter().map(|it| it.target().buffer).all_unique() {
        return None;
    }
    let (grid, invariant, prefetched) = (grid::best_grid(&stmts, gpu)?, Vec::new(), Vec::new());
    let mut step = StepSchedule {
        time,
        grid,
        has_warp_extremum: gpu.has_warp_extremum,
        stmts,
        invariant,
        prefetched,
    };
    assign_phases(&mut step)?;
    fission::split_off_early_work(&mut step, context);
    move_loads(&mut step);
    if step.barriers() > 0 && step.grid.threads() < WARP {
        // Rows of fewer threads share a block, and come to no barrier together.
        step.grid = step.grid.filling(WARP);
    }
    let is_small = shared_bytes(&step).iter().sum::<usize>() <= MAX_SHARED_BYTES;
    (is_small && held_values(&step) <= MAX_HELD).then_some(step)
}

/// A reduction down columns adds onto memory that an earlier statement clears. In registers it needs
/// neither. `None` if some statement adds onto anything else.
fn without_clearing(stmts: Vec<StepStmt>) -> Option<Vec<StepStmt>> {
    let mut kept: Vec<StepStmt> = Vec::new();
    for mut own in stmts {
        if let Sink::Reduce { op, accumulates: accumulates @ true, .. } = &mut own.stmt.sink {
            *accumulates = false;
            let identity = Expr::Constant(op.identity(own.stmt.exprs.dtype(own.stmt.value)));
            let at =
                kept.iter().position(|it| it.target() == own.target() && own.is_reduction())?;
            let clearing = kept.remove(at).stmt;
            (clearing.exprs.all()[clearing.value.0].0 == identity).then_some(())?;
        }
        kept.push(own);
    }
    Some(kept)
}

/// Puts each statement in the first phase that has its operands, and publishes those that it must.
fn assign_phases(step: &mut StepSchedule) -> Option<()> {
    for position in 0..step.stmts.len() {
        let (mut phase, mut published) = (0, Vec::new());
        for load in step.stmts[position].stmt.exprs.loads() {
            let Some(at) = step.writer(load.buffer) else { continue };
            let writer = &step.stmts[at];
            if writer.result == StepResult::Output
                || (writer.result == StepResult::Local && at >= position)
            {
                return None;
            }
            let is_own = step.is_own(load, writer);
            phase = phase.max(writer.readable_in() + u32::from(!is_own));
            if !is_own {
                let (low, high) = step.position(writer).range();
                published.push((at, u32::try_from(high + 1).ok().filter(|_| low >= 0)?));
            }
        }
        published.into_iter().for_each(|(at, count)| step.stmts[at].published = Some(count));
        let own = &mut step.stmts[position];
        own.phase = phase;
        own.spans_warps = own.is_reduction() && step.grid.inner_warps() > 1;
    }
    Some(())
}

/// Takes each load out of the step, unless the data chooses its element.
fn move_loads(step: &mut StepSchedule) {
    let loads = step.stmts.iter().flat_map(|it| {
        let chosen = it.stmt.exprs.bound_indices().map(|index| index.id).collect_vec();
        let loads = it.stmt.exprs.loads().filter(|load| step.writer(load.buffer).is_none());
        let known =
            loads.filter(move |load| !load.index_ids().iter().any(|id| chosen.contains(id)));
        known.map(|load| (load.clone(), moving(load, &it.axes)))
    });
    (step.prefetched, step.invariant) =
        loads.unique().partition(|(load, _)| load.dims().any(|dim| dim.depends_on(&step.time)));
}

fn held_values(step: &StepSchedule) -> usize {
    let carries = step.stmts.iter().filter(|it| it.result == StepResult::Carry).map(|it| &it.axes);
    let loads = chain!(&step.invariant, &step.prefetched, &step.prefetched, &step.prefetched)
        .map(|(_, axes)| axes);
    chain(carries, loads).map(|axes| step.grid.slots(axes).len()).sum()
}
