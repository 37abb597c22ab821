//! The one table of what work costs, for each element and in the time of an addition.
//!
//! Rewrites, the choice of residuals, materialization and fusion all read it. It is the same for
//! every target, so that a saved gradient graph suits them all.

use gradfuse_ir::{BinaryOp, Op, UnaryOp};

/// A cost times a count of elements.
pub(crate) type Cost = u128;

pub(crate) const DIVISION: u32 = 4;

/// Reading an element in a pass of its own, as a reduction does.
pub(crate) const PASS: u32 = 8;

/// Storing an element of a scan's state, which stays in cache, and loading it again.
pub(crate) const SPILL: u32 = 4;

/// The same for an element of a whole tensor, which may not fit in any cache.
pub(crate) const ROUND_TRIP: u32 = 64;

/// For each byte that waits in memory between a forward and a backward program.
pub(crate) const LOAD_BYTE: u32 = 4;
pub(crate) const STORE_BYTE: u32 = 8;

/// A value with this many times the elements that it is made from is an *expansion*, such as
/// attention's scores. It is better made a tile at a time, and made again, than stored.
pub(crate) const EXPANSION: f64 = 8.0;

/// The arithmetic for each element of the largest operand or result. Moving data counts as none.
pub(crate) fn arithmetic(op: &Op) -> u32 {
    match op {
        Op::Unary(op) => unary(*op),
        Op::Binary(op) => binary(*op),
        Op::Compare(_) | Op::Select | Op::Cast(_) | Op::Check(_) => 1,
        Op::Reduce { .. } | Op::Scatter { .. } | Op::OverlapAdd(_) => 1,
        // Two clamps and an address.
        Op::Gather { .. } => 3,
        // These hold loops of their own.
        Op::Contract(_) | Op::Scan(_) | Op::Control(_) | Op::Composite(_) => 16,
        Op::Input { .. }
        | Op::Constant { .. }
        | Op::Scalar(..)
        | Op::Dim(..)
        | Op::Iota(..)
        | Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Broadcast(_)
        | Op::Slice(_)
        | Op::Unfold(_)
        | Op::Pad(_)
        | Op::Concat { .. }
        | Op::ScaleGradient
        | Op::Cotangent => 0,
    }
}

/// The same where the op is to run by itself, so that only a view is free.
pub(crate) fn standalone(op: &Op) -> u32 {
    if op.is_view() { 0 } else { arithmetic(op).max(1) }
}

pub(crate) fn unary(op: UnaryOp) -> u32 {
    match op {
        UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Floor | UnaryOp::Not => 1,
        UnaryOp::Sqrt => DIVISION,
        UnaryOp::Exp => 12,
        UnaryOp::Log | UnaryOp::Log1p | UnaryOp::Sigmoid | UnaryOp::Tanh | UnaryOp::Erf => 16,
        UnaryOp::Sin | UnaryOp::Cos => 24,
    }
}

pub(crate) fn binary(op: BinaryOp) -> u32 {
    use BinaryOp::{Add, And, Div, Fmod, Max, Min, Mul, Or, Pow, Shl, Shr, Sub, Xor};
    match op {
        Add | Sub | Mul | Max | Min | And | Or | Xor | Shl | Shr => 1,
        Div => DIVISION,
        Fmod => 20,
        Pow => 80,
    }
}
