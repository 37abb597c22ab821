//! Removes the expressions of a kernel that nothing uses.

use std::collections::HashSet;

use gradfuse_ir::kernel::{Expression, Register, Statement, StoreMode};

pub(super) fn without_dead_code(body: Vec<Statement>) -> Vec<Statement> {
    sweep(body, &mut HashSet::new())
}

fn sweep(body: Vec<Statement>, used: &mut HashSet<Register>) -> Vec<Statement> {
    let mut kept = Vec::new();
    for mut statement in body.into_iter().rev() {
        if let Statement::For { body, .. } | Statement::If { body, .. } = &mut statement {
            *body = sweep(std::mem::take(body), used);
            if body.is_empty() {
                continue;
            }
        }
        match statement {
            Statement::Let(register, _) if !used.contains(&register) => continue,
            Statement::Let(_, ref expression) => used.extend(operands(expression)),
            Statement::Store { offset, value, mode: StoreMode::Leading(count), .. } => {
                used.extend([offset, value, count]);
            }
            Statement::Store { offset, value, .. } | Statement::AtomicMin { offset, value, .. } => {
                used.extend([offset, value]);
            }
            Statement::For { start, end, .. } => used.extend([start, end]),
            Statement::Assign(_, operand)
            | Statement::Complete(operand)
            | Statement::Prefetch { offset: operand, .. }
            | Statement::If { condition: operand, .. } => used.extend([operand]),
            Statement::Barrier | Statement::Vacate => {}
        }
        kept.push(statement);
    }
    kept.reverse();
    kept
}

pub(super) fn operands(expression: &Expression) -> Vec<Register> {
    match *expression {
        Expression::Constant(_)
        | Expression::Lanes(_)
        | Expression::Size(_)
        | Expression::Task
        | Expression::Worker
        | Expression::Thread
        | Expression::Read(_) => Vec::new(),
        Expression::Unary(_, a)
        | Expression::Cast(a)
        | Expression::Splat(a)
        | Expression::Fold(_, a)
        | Expression::WarpExchange(a, _)
        | Expression::Reinterpret(a)
        | Expression::WarpLoad { offset: a, .. }
        | Expression::Load { offset: a, .. } => vec![a],
        Expression::WarpMulAdd { left, right, sums } => vec![left, right, sums],
        Expression::Binary(_, a, b)
        | Expression::Quotient(a, b)
        | Expression::Compare(_, a, b)
        | Expression::LoadWithin { offset: a, length: b, .. }
        | Expression::Gather { base: a, offsets: b, .. } => vec![a, b],
        Expression::MulAdd(a, b, c) | Expression::Select(a, b, c) => vec![a, b, c],
        Expression::Shuffle(ref sources, _) => sources.clone(),
    }
}
