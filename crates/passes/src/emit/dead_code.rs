//! Dead-code elimination: removes the expressions of a kernel that nothing uses.

use std::collections::HashSet;

use gradfuse_ir::kernel::{Register, Statement, StoreMode};

pub(super) fn without_dead_code(body: Vec<Statement>) -> Vec<Statement> {
    live_statements(body, &mut HashSet::new())
}

fn live_statements(body: Vec<Statement>, used: &mut HashSet<Register>) -> Vec<Statement> {
    let mut kept = Vec::new();
    for mut statement in body.into_iter().rev() {
        if let Statement::For { body, .. } | Statement::If { body, .. } = &mut statement {
            *body = live_statements(std::mem::take(body), used);
            if body.is_empty() {
                continue;
            }
        }
        match statement {
            Statement::Let(register, _) if !used.contains(&register) => continue,
            Statement::Let(_, ref expression) => used.extend(expression.operands()),
            Statement::Store { offset, value, mode: StoreMode::Leading(count), .. } => {
                used.extend([offset, value, count]);
            }
            Statement::Store { offset, value, .. } | Statement::AtomicMin { offset, value, .. } => {
                used.extend([offset, value]);
            }
            Statement::PredicatedStore(to, value) => {
                used.extend(to.operands().into_iter().chain([value]))
            }
            Statement::For { start, end, .. } => used.extend([start, end]),
            Statement::Assign(_, operand)
            | Statement::Complete(operand)
            | Statement::Prefetch { offset: operand, .. }
            | Statement::If { condition: operand, .. } => used.extend([operand]),
            Statement::AsyncCopy { to, from, condition, .. } => {
                used.extend([to.1, from.1, condition])
            }
            Statement::Barrier
            | Statement::Vacate
            | Statement::CommitCopies
            | Statement::AwaitCopies(_) => {}
        }
        kept.push(statement);
    }
    kept.reverse();
    kept
}
