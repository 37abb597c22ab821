//! Control flow that shapes decide.

use gradfuse_ir::{Dim, invalid};

use super::{Entry, Results, op};
use crate::lengths::when_large;
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[op("If", 1, choose)];

/// The branches may differ even in rank, so only one is compiled. Where open dims decide, it is
/// the one for large inputs: exporters test for lengths of 0 and 1.
fn choose<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let condition = node.folded_dim(node.input(0)?, "the condition")?;
    let taken = when_large(&condition).ok_or_else(|| invalid!("{condition} overflows"))?;
    let (branch, other) =
        if taken == 0 { ("else_branch", "then_branch") } else { ("then_branch", "else_branch") };
    let reason =
        format!("{} was compiled for its {branch}, but these sizes take the other", node.place());
    node.builder().require(&condition, &Dim::from(taken), reason)?;
    node.ignore(other);
    node.branch(branch)
}
