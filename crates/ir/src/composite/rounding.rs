//! Functions that move in steps, and so have the gradient 0, and the remainder that floors.

use super::Definition;
use crate::{Tracer, infer};

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "ceil",
        operands: &["x"],
        attributes: &[],
        define: |call| Ok(vec![ceil(call.floats("x")?)]),
    },
    Definition {
        name: "round",
        operands: &["x"],
        attributes: &[],
        define: |call| Ok(vec![round(call.floats("x")?)]),
    },
    Definition {
        name: "sign",
        operands: &["x"],
        attributes: &[],
        define: |call| {
            let x = call.operand("x")?;
            infer::numeric(&x.ty())?;
            Ok(vec![x.unless(x.gt(0), 1).unless(x.lt(0), -1).stop_gradient()])
        },
    },
    Definition {
        name: "mod",
        operands: &["a", "b"],
        attributes: &[],
        define: |call| Ok(vec![modulo(call.operand("a")?, call.operand("b")?)]),
    },
];

pub(super) fn ceil(x: Tracer) -> Tracer {
    -(-x).floor()
}

/// A half goes to the even neighbour.
pub(super) fn round(x: Tracer) -> Tracer {
    let below = x.floor();
    let (middle, is_odd) = (below + 0.5, (below * 0.5).floor().ne(below * 0.5));
    ceil(x).where_true(x.gt(middle) | (x.eq(middle) & is_odd), below)
}

/// The remainder with the sign of `b`.
fn modulo<'b>(a: Tracer<'b>, b: Tracer<'b>) -> Tracer<'b> {
    let rest = a.fmod(b);
    (rest + b).where_true(rest.ne(0) & rest.lt(0).ne(b.lt(0)), rest)
}
