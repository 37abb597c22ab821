//! Statement fission: what a statement computes from the thread's own values moves to phase 0. The
//! statements there have often computed it too, and the two then share it.
//!
//! ```text
//! b = f(a); barrier; a = g(f(a)) + b[s + 1]      b = f(a); early = g(f(a)); barrier; a = early + b[s + 1]
//! ```

use std::collections::HashMap;

use itertools::{Itertools, chain};

use crate::gpu::schedule::step::{StepResult, StepSchedule, StepStmt};
use crate::loop_ir::{Access, Context, Expr, ExprId, Role, Sink, Stmt, points_of, position_in};

/// Less work than this is not worth a register.
const LEAST_COST: u32 = 8;

/// What an expression waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wait {
    Nothing,
    OwnValues,
    Barrier,
}

pub(super) fn split_off_early_work(step: &mut StepSchedule, context: &mut Context) {
    let split = step.stmts.iter().flat_map(|own| {
        let (loops, Stmt { exprs, value, .. }) =
            (own.axes.iter().flatten().cloned().collect_vec(), &own.stmt);
        let (mut early, mut loads) = (Vec::new(), HashMap::new());
        for id in early_work(own, step) {
            let buffer =
                context.add_buffer(exprs.dtype(id), vec![points_of(&loops)], Role::Forwarded);
            let to = Access::new(buffer, vec![position_in(&loops)]);
            loads.insert(id, Expr::Load(to.clone()));
            let (exprs, value) = exprs.cone(id, &HashMap::new());
            let stmt = Stmt {
                exprs,
                value,
                sink: Sink::Store(to),
                provenance: own.stmt.provenance.clone(),
            };
            early.push(StepStmt::new(stmt, own.axes.clone(), StepResult::Local));
        }
        let mut rest = own.clone();
        if !early.is_empty() {
            (rest.stmt.exprs, rest.stmt.value) = exprs.cone(*value, &loads);
        }
        chain(early, [rest])
    });
    step.stmts = split.collect();
}

/// The largest expressions that need the thread's own values, and no others.
fn early_work(own: &StepStmt, step: &StepSchedule) -> Vec<ExprId> {
    // An index that the data chooses is no operand of the loads that use it.
    if own.phase == 0 || !own.stmt.is_affine() {
        return Vec::new();
    }
    let (exprs, mut waits) = (&own.stmt.exprs, Vec::new());
    for (expr, _) in exprs.all() {
        waits.push(match expr {
            Expr::Load(load) => match step.writer(load.buffer).map(|at| &step.stmts[at]) {
                None => Wait::Nothing,
                Some(writer) if writer.readable_in() == 0 && step.is_own(load, writer) => {
                    Wait::OwnValues
                }
                Some(_) => Wait::Barrier,
            },
            _ => expr.operands().iter().map(|it| waits[it.0]).max().unwrap_or(Wait::Nothing),
        });
    }
    let late = exprs.all().iter().zip(&waits).filter(|(_, wait)| **wait == Wait::Barrier);
    let read = late.flat_map(|((expr, _), _)| expr.operands()).unique();
    read.filter(|&id| {
        waits[id.0] == Wait::OwnValues && exprs.cone(id, &HashMap::new()).0.cost() >= LEAST_COST
    })
    .collect()
}
