//! What a term costs once it is fused.
//!
//! Everything is weighed by elements, so work on tensors that are already reduced is nearly free.

use gradfuse_ir::{BinaryOp, Op};

use super::class::{Class, Form};
use crate::estimate::{Cost, elements};

const VIEW: Cost = 1;

/// For each element that an elementwise op gives.
const ELEMENTWISE: Cost = 4;

const DIVISION: Cost = 4 * ELEMENTWISE;

const POWER: Cost = 16 * ELEMENTWISE;

/// For each element that a reduction reads.
const PASS: Cost = 8 * ELEMENTWISE;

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
    pub fn of(form: Form, class: Class) -> Self {
        let work = |work| Self { work, ..Self::default() };
        match form.op {
            // As a literal, it can be folded.
            Op::Constant { tensor, .. } if tensor.len() == 1 => work(ELEMENTWISE),
            Op::Input { .. } | Op::Constant { .. } | Op::Scalar(..) => work(0),
            Op::Dim(..) | Op::Iota(..) => work(VIEW),
            Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_) | Op::Slice(_) | Op::Unfold(_) => {
                Self { each_use: VIEW, ..work(VIEW) }
            }
            Op::Binary(BinaryOp::Pow) => work(POWER * elements(class.ty())),
            Op::Binary(BinaryOp::Div) => work(DIVISION * elements(class.ty())),
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Cast(_)
            | Op::Pad(_)
            | Op::Concat { .. }
            | Op::Gather { .. }
            | Op::Cotangent
            | Op::ScaleGradient => work(ELEMENTWISE * elements(class.ty())),
            Op::Reduce { .. } | Op::Scatter { .. } | Op::OverlapAdd(_) => {
                let reduced = elements(form.operand(0).ty());
                Self { reduced, ..work(PASS * reduced) }
            }
            // No rule gives these another form, so their price decides nothing.
            Op::Contract(_) | Op::Scan(_) | Op::Check(_) | Op::Composite(_) => work(VIEW),
        }
    }
}
