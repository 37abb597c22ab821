//! Control flow that shapes decide.

use super::{Entry, Outputs, sequence_op};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    sequence_op("Identity", 1, |node| Ok(vec![node.any_input(0)?])),
    sequence_op("If", 1, choose),
];

/// The branches may differ even in rank, so a variant has only one.
fn choose<'b>(node: &Node<'_, 'b>) -> Outputs<'b> {
    let condition = node.folded_dim(node.input(0)?, "the condition")?;
    let reason =
        || format!("{} was compiled for its other branch; --dim picks this one", node.place());
    let (branch, other) = match node.asker().because(reason).branch_on(&condition, 0)? {
        true => ("else_branch", "then_branch"),
        false => ("then_branch", "else_branch"),
    };
    node.ignore(other);
    node.branch(branch)
}
