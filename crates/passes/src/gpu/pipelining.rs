//! Software pipelining of scans: each time step loads what the next one reads, into a double buffer.
//! A sample runs on too few threads to hide the wait for global memory in any other way.
//!
//! ```text
//! serial t { for s { .. x[t, s] } }      for s { b[0, s] = x[0, s] }
//!                                        serial t { for s { b[(t + 1) % 2, s] = x[t + 1, s]
//!                                                           .. b[t % 2, s] } }
//! ```

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use crate::loop_ir::{
    Access, Context, Footprint, Item, LoopProgram, Nest, Provenance, Role, Serial, Sink, Stmt,
    points_of, position_in, substituted,
};
use crate::target::Gpu;

/// A smaller buffer stays in the nearest cache.
const LEAST_ELEMENTS: f64 = 4096.0;

pub(crate) fn pipeline_scans(program: &mut LoopProgram, gpu: &Gpu) {
    // The double buffers must fit in shared memory, or reading them would take as long.
    let max_points = 2 * i64::from(gpu.max_threads);
    for scan in program.kernels.iter_mut().flat_map(|kernel| &mut kernel.body) {
        let Item::Serial(Serial { body, .. }) = scan else { continue };
        let Some(position) = body.iter().position(|item| item.nest().is_none()) else { continue };
        if let Item::Serial(time_loop) = &mut body[position] {
            let first_loads = pipeline(time_loop, max_points, &mut program.context);
            body.splice(position..position, first_loads.into_iter().map(Item::Nest));
        }
    }
}

/// Gives the nests that load for the first step.
fn pipeline(time_loop: &mut Serial, max_points: i64, context: &mut Context) -> Vec<Nest> {
    let (time, written) = (&time_loop.loops[0], Footprint::of(&time_loop.body).writes);
    let mut early: Vec<EarlyLoad> = Vec::new();
    for (position, item) in time_loop.body.iter_mut().enumerate() {
        let Item::Nest(Nest { loops, stmts }) = item else { continue };
        let points = points_of(loops);
        let is_plain = |stmt: &Stmt| {
            matches!(stmt.sink, Sink::Store(_) | Sink::Reduce { .. }) && stmt.is_affine()
        };
        if points.as_constant().is_none_or(|it| it > max_points) || !stmts.iter().all(is_plain) {
            continue;
        }

        for Stmt { exprs, provenance, .. } in stmts {
            for load in exprs.loads_mut() {
                let is_far =
                    context.hint(&context.buffer(load.buffer).elements()) >= LEAST_ELEMENTS;
                let is_ready = load.guards.is_empty() && !written.contains(&load.buffer);
                if !(is_far && is_ready && load.flat().depends_on(time)) {
                    continue;
                }
                let known =
                    early.iter().position(|it| it.holds(load, loops)).unwrap_or_else(|| {
                        let dtype = context.buffer(load.buffer).dtype;
                        early.push(EarlyLoad {
                            position,
                            loops: loops.clone(),
                            from: load.clone(),
                            halves: context.add_buffer(dtype, vec![&points * 2], Role::Scratch),
                            provenance: provenance.clone(),
                        });
                        early.len() - 1
                    });
                *load = early[known].renamed(&early[known].slot(&time.into()), loops);
            }
        }
    }

    let mut first_loads = Vec::new();
    for (position, group) in &early.iter().chunk_by(|it| it.position) {
        let Item::Nest(nest) = &mut time_loop.body[position] else { unreachable!("it has loads") };
        let copies =
            |it: &EarlyLoad| [0.into(), Dim::from(time) + 1].map(|at| it.copy(time, &at, context));
        let (first, next): (_, Vec<_>) = group.map(|it| copies(it).into()).unzip();
        // A nest makes all its loads before its stores, so these overlap with its arithmetic.
        nest.stmts.splice(0..0, next);
        first_loads.push(Nest { loops: nest.loops.clone(), stmts: first });
    }
    time_loop.double_buffers.extend(early.iter().map(|it| it.halves));
    first_loads
}

/// A load, in the terms of the first nest that has it.
struct EarlyLoad {
    position: usize,
    loops: Vec<Index>,
    from: Access,
    halves: BufferId,
    provenance: Provenance,
}

impl EarlyLoad {
    fn holds(&self, load: &Access, loops: &[Index]) -> bool {
        self.loops.iter().map(|it| &it.extent).eq(loops.iter().map(|it| &it.extent))
            && self.renamed(&self.from, loops) == *load
    }

    fn renamed(&self, access: &Access, loops: &[Index]) -> Access {
        let names = self.loops.iter().cloned().zip(loops.iter().map(Dim::from)).collect_vec();
        Access::new(access.buffer, vec![substituted(access.flat(), &names)])
    }

    /// Where the step `at` finds its element. The remainder is taken anew for each `at`, since one
    /// that is simplified for the steps of a short scan is wrong past their end.
    fn slot(&self, at: &Dim) -> Access {
        let half = at.modulo(2) * points_of(&self.loops);
        Access::new(self.halves, vec![half + position_in(&self.loops)])
    }

    /// The statement that loads for the step `at`, if there is such a step.
    fn copy(&self, time: &Index, at: &Dim, context: &Context) -> Stmt {
        let mut from = Access::new(self.from.buffer, vec![self.from.flat().with_index(time, at)]);
        from.guards.push(&time.extent - at - 1);
        Stmt::copy(from, Sink::Store(self.slot(at)), &self.provenance, context)
    }
}
