//! Reads a graph past its errors, so that `inspect` can list them all.

use std::cell::RefCell;
use std::collections::HashSet;

use gradfuse_ir::{Error, Result};
use itertools::chain;

use crate::order::{captured_by, sorted};
use crate::proto::NodeProto;
use crate::scope::{Scope, UNKNOWN_OP};

impl Scope<'_, '_> {
    /// Adds each node that it can, and lists the errors of those whose operands are all there.
    pub fn survey_nodes(
        &mut self,
        nodes: &[NodeProto],
        mut lost: HashSet<String>,
        problems: &RefCell<Vec<Error>>,
    ) -> Result<()> {
        for node in sorted(nodes)? {
            let is_ready = !chain(&node.input, &captured_by(node)?).any(|name| lost.contains(name));
            let added = is_ready.then(|| self.add_node(node));
            let added = added.map(|added| self.context.builder.take_status().and(added));
            if !matches!(added, Some(Ok(()))) {
                lost.extend(node.output.iter().filter(|name| !name.is_empty()).cloned());
            }
            let error =
                added.and_then(Result::err).filter(|it| !it.to_string().ends_with(UNKNOWN_OP));
            problems.borrow_mut().extend(error.map(|error| error.context(node.describe())));
        }
        Ok(())
    }
}
