//! What a term costs once it is fused.
//!
//! Everything is weighed by elements, so work on tensors that are already reduced is nearly free.

use gradfuse_ir::{Op, OpKind, SizeHints};

use super::class::{Class, Form};
use crate::target::costs::{self, Cost};

/// A view costs less than one addition, but more than nothing.
const VIEW: Cost = 1;
const ADDITION: Cost = 4 * VIEW;

const PASS: Cost = costs::PASS as Cost * ADDITION;

/// For each element that is reduced on the longest path to a result. Reductions that do not
/// depend on each other share a pass over the data, and the others cannot.
pub const DEPTH: Cost = 4 * PASS;

#[derive(Clone, Copy, Default)]
pub struct Price {
    /// Paid once.
    pub work: Cost,
    /// Paid by each user, since it repeats a view's index arithmetic.
    pub each_use: Cost,
    /// The elements that it reduces before any user can start.
    pub reduced: Cost,
}

impl Price {
    pub fn of(form: Form, class: Class, hints: &SizeHints) -> Self {
        let work = |work| Self { work, ..Self::default() };
        match (form.op, form.op.kind()) {
            // As a literal, it can be folded.
            (Op::Constant { tensor, .. }, _) if tensor.len() == 1 => work(ADDITION),
            (Op::Dim(..) | Op::Iota(..), _) => work(VIEW),
            // No rule gives these another form, so their price decides nothing.
            (Op::Contract(_) | Op::Check(_), _) | (_, OpKind::Nested) => work(VIEW),
            (_, OpKind::Source) => work(0),
            (_, OpKind::Permutation | OpKind::Resampling) => Self { each_use: VIEW, ..work(VIEW) },
            (op, OpKind::Elementwise | OpKind::Marker | OpKind::Selection) => {
                work(Cost::from(costs::standalone(op)) * ADDITION * hints.elements(class.ty()))
            }
            (_, OpKind::Reduction) => {
                let reduced = hints.elements(form.operand(0).ty());
                Self { reduced, ..work(PASS * reduced) }
            }
        }
    }
}
