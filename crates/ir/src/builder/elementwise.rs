//! Elementwise ops, with NumPy's broadcasting and Rust's operators.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Shl, Shr, Sub};

use itertools::Itertools;

use super::{Builder, Tracer};
use crate::{BinaryOp, Comparison, DType, Dim, Op, Result, UnaryOp};

/// A value, or a number that takes the dtype of the value beside it.
pub trait Operand<'b> {
    fn beside(self, other: Tracer<'b>) -> Tracer<'b>;
}

impl<'b> Operand<'b> for Tracer<'b> {
    fn beside(self, _: Tracer<'b>) -> Tracer<'b> {
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn beside(self, other: Tracer<'b>) -> Tracer<'b> {
        other.builder.scalar(self, other.dtype())
    }
}

impl<'b> Operand<'b> for i64 {
    fn beside(self, other: Tracer<'b>) -> Tracer<'b> {
        other.builder.scalar(self, other.dtype())
    }
}

impl<'b> Operand<'b> for &Dim {
    fn beside(self, other: Tracer<'b>) -> Tracer<'b> {
        other.builder.dim(self, other.dtype())
    }
}

impl Builder {
    /// Adds an elementwise op, first giving its operands one rank and one name for each length.
    #[doc(hidden)]
    pub fn elementwise<'b>(&'b self, op: Op, operands: &[Tracer<'b>]) -> Result<Tracer<'b>> {
        let rank = operands.iter().map(|operand| operand.rank()).max().unwrap_or(0);
        let raised = |x: &Tracer<'b>| if x.rank() == 0 { *x } else { x.with_rank(rank) };
        let aligned = operands.iter().map(raised).collect_vec();
        let shapes = aligned.iter().map(|operand| operand.shape()).collect_vec();
        let common = |axis: usize| {
            let lengths = shapes.iter().filter_map(|shape| shape.get(axis)).filter(|n| !n.is(1));
            lengths.min_by_key(|length| length.as_constant().is_none())
        };
        let conformed = aligned.iter().zip(&shapes).map(|(operand, shape)| {
            let lengths = shape.iter().enumerate().map(|(axis, own)| match common(axis) {
                Some(length) if !own.is(1) => length.clone(),
                _ => own.clone(),
            });
            let wanted = lengths.collect_vec();
            if wanted == *shape {
                return Ok(*operand);
            }
            let types = operands.iter().map(|operand| operand.ty()).join(" and ");
            operand.conform(&wanted, &format!("{}: the shapes of {types} must match", op.name()))
        });
        let conformed: Vec<_> = conformed.try_collect()?;
        Ok(self.add(op, &conformed)?[0])
    }
}

macro_rules! unary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(self) -> Self {
            self.then(Op::Unary(UnaryOp::$op))
        }
    )*};
}

macro_rules! binary_methods {
    ($($method:ident $op:expr),*) => {$(
        pub fn $method(self, other: impl Operand<'b>) -> Self {
            self.with($op, other)
        }
    )*};
}

impl<'b> Tracer<'b> {
    unary_methods!(
        abs Abs, floor Floor, sqrt Sqrt, exp Exp, log Log, log1p Log1p, sigmoid Sigmoid, tanh Tanh,
        erf Erf, sin Sin, cos Cos
    );

    binary_methods!(
        max Op::Binary(BinaryOp::Max), min Op::Binary(BinaryOp::Min),
        pow Op::Binary(BinaryOp::Pow), fmod Op::Binary(BinaryOp::Fmod),
        eq Op::Compare(Comparison::Eq), ne Op::Compare(Comparison::Ne),
        lt Op::Compare(Comparison::Lt), le Op::Compare(Comparison::Le),
        gt Op::Compare(Comparison::Gt), ge Op::Compare(Comparison::Ge)
    );

    /// This value where `condition` holds, and `otherwise` elsewhere: a `select`.
    pub fn where_true(self, condition: Self, otherwise: impl Operand<'b>) -> Self {
        let operands = [condition, self, otherwise.beside(self)];
        self.builder.or_fail(self.builder.elementwise(Op::Select, &operands))
    }

    /// This value where `condition` fails, and `otherwise` elsewhere.
    pub fn unless(self, condition: Self, otherwise: impl Operand<'b>) -> Self {
        otherwise.beside(self).where_true(condition, self)
    }

    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.then(Op::Cast(dtype)) }
    }

    pub fn scale_gradient(self, factor: impl Operand<'b>) -> Self {
        let factor = factor.beside(self);
        let factor = if factor.rank() == 0 { factor } else { factor.with_rank(self.rank()) };
        self.builder.apply(Op::ScaleGradient, &[self, factor])
    }

    pub fn stop_gradient(self) -> Self {
        self.scale_gradient(0.0)
    }

    fn with(self, op: Op, other: impl Operand<'b>) -> Self {
        self.builder.or_fail(self.builder.elementwise(op, &[self, other.beside(self)]))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident),*) => {$(
        impl<'b, O: Operand<'b>> $operator<O> for Tracer<'b> {
            type Output = Self;

            fn $method(self, other: O) -> Self {
                self.with(Op::Binary(BinaryOp::$op), other)
            }
        }

        impl<'b> $operator<Tracer<'b>> for f64 {
            type Output = Tracer<'b>;

            fn $method(self, other: Tracer<'b>) -> Tracer<'b> {
                self.beside(other).$method(other)
            }
        }
    )*};
}

operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl Shl, Shr shr Shr
);

impl Neg for Tracer<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.then(Op::Unary(UnaryOp::Neg))
    }
}

impl Not for Tracer<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.then(Op::Unary(UnaryOp::Not))
    }
}
