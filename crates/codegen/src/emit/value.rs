//! A typed LLVM value, with operators that are the same for scalars and vectors.

use std::ops;

use gradfuse_ir::kernel::VectorType;
use gradfuse_ir::{Comparison, DType, Scalar};
use inkwell::values::{BasicValueEnum, InstructionOpcode as Opcode};
use inkwell::{FloatPredicate, IntPredicate};

use super::{Built, Code};

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub code: &'a Code<'a>,
    pub ty: VectorType,
    pub raw: BasicValueEnum<'a>,
}

/// A value, or a number that takes the type of the value beside it.
pub trait Operand<'a> {
    fn beside(self, other: Value<'a>) -> Value<'a>;
}

impl<'a> Operand<'a> for Value<'a> {
    #[track_caller]
    fn beside(self, other: Self) -> Self {
        assert_eq!(self.ty, other.ty, "the operands of a kernel expression have one type");
        self
    }
}

impl<'a, S: Into<Scalar>> Operand<'a> for S {
    fn beside(self, other: Value<'a>) -> Value<'a> {
        other.like(self)
    }
}

impl<'a> Value<'a> {
    /// A constant of this value's type.
    pub fn like(self, constant: impl Into<Scalar>) -> Self {
        self.code.constant(self.ty, constant)
    }

    pub fn with_raw(self, raw: impl Into<BasicValueEnum<'a>>) -> Self {
        self.code.value(self.ty, raw)
    }

    pub fn is_float(self) -> bool {
        self.ty.dtype.is_float()
    }

    pub fn is_constant(self) -> bool {
        match self.raw {
            BasicValueEnum::VectorValue(vector) => vector.is_const(),
            BasicValueEnum::FloatValue(float) => float.is_const(),
            integer => integer.into_int_value().is_const(),
        }
    }

    pub fn instruction(self, opcode: Opcode, other: impl Operand<'a>) -> Self {
        let other = other.beside(self).raw;
        self.with_raw(self.code.builder.build_binop(opcode, self.raw, other, "").built())
    }

    /// Calls an intrinsic that is overloaded on, and gives, this value's type.
    pub fn intrinsic(self, name: &str, others: &[BasicValueEnum<'a>]) -> Self {
        let call =
            self.code.intrinsic(name, &[self.raw.get_type()], &[&[self.raw], others].concat());
        self.with_raw(call.try_as_basic_value().unwrap_basic())
    }

    /// `self * factor + term`, rounded once.
    pub fn mul_add(self, factor: impl Operand<'a>, term: impl Operand<'a>) -> Self {
        let (factor, term) = (factor.beside(self), term.beside(self));
        if self.is_float() {
            self.intrinsic("llvm.fma", &[factor.raw, term.raw])
        } else {
            self * factor + term
        }
    }

    pub fn compare(self, comparison: Comparison, other: impl Operand<'a>) -> Self {
        use {FloatPredicate as Float, IntPredicate as Int};
        let (float, signed, unsigned) = match comparison {
            Comparison::Eq => (Float::OEQ, Int::EQ, Int::EQ),
            Comparison::Ne => (Float::UNE, Int::NE, Int::NE),
            Comparison::Lt => (Float::OLT, Int::SLT, Int::ULT),
            Comparison::Le => (Float::OLE, Int::SLE, Int::ULE),
            Comparison::Gt => (Float::OGT, Int::SGT, Int::UGT),
            Comparison::Ge => (Float::OGE, Int::SGE, Int::UGE),
        };
        let int = if self.ty.dtype == DType::Bool { unsigned } else { signed };
        let (builder, other) = (&self.code.builder, other.beside(self).raw);
        let raw: BasicValueEnum = match self.raw {
            BasicValueEnum::FloatValue(x) => {
                builder.build_float_compare(float, x, other.into_float_value(), "").built().into()
            }
            BasicValueEnum::VectorValue(x) if x.get_type().get_element_type().is_float_type() => {
                builder.build_float_compare(float, x, other.into_vector_value(), "").built().into()
            }
            _ => self.code.compare_integers(int, self.raw, other),
        };
        self.code.value(self.ty.with_dtype(DType::Bool), raw)
    }

    pub fn is_nan(self) -> Self {
        self.compare(Comparison::Ne, self)
    }

    /// `self` where `condition` is false, and `replacement` where it is true.
    pub fn unless(self, condition: Self, replacement: impl Operand<'a>) -> Self {
        condition.select(replacement.beside(self), self)
    }

    pub fn select(self, if_true: Self, if_false: impl Operand<'a>) -> Self {
        let (builder, if_false) = (&self.code.builder, if_false.beside(if_true).raw);
        let raw = match self.raw {
            BasicValueEnum::VectorValue(mask) => {
                builder.build_select(mask, if_true.raw, if_false, "")
            }
            flag => builder.build_select(flag.into_int_value(), if_true.raw, if_false, ""),
        };
        if_true.with_raw(raw.built())
    }

    /// One `max` instruction, which keeps `self` if either operand is NaN.
    pub fn at_least(self, bound: impl Operand<'a>) -> Self {
        let bound = bound.beside(self);
        self.unless(bound.compare(Comparison::Gt, self), bound)
    }

    /// One `min` instruction, which keeps `self` if either operand is NaN.
    pub fn at_most(self, bound: impl Operand<'a>) -> Self {
        let bound = bound.beside(self);
        self.unless(bound.compare(Comparison::Lt, self), bound)
    }

    /// Makes a float NaN where `condition` holds. That NaN has all bits set, so this is an `or`
    /// with the mask and not a blend.
    pub fn nan_where(self, condition: Self) -> Self {
        self.unless(condition, self.to_bits().like(-1).reinterpret(self.ty.dtype))
    }

    /// The integer that has the bits of an f32 or an f64.
    pub fn to_bits(self) -> Self {
        self.reinterpret(if self.ty.dtype.size() == 8 { DType::I64 } else { DType::I32 })
    }

    pub fn reinterpret(self, dtype: DType) -> Self {
        self.convert(Opcode::BitCast, dtype)
    }

    /// The same bytes, in lanes of another width.
    pub fn as_vector(self, ty: VectorType) -> Self {
        let raw = self.code.builder.build_bit_cast(self.raw, self.code.register_type(ty), "");
        self.code.value(ty, raw.built())
    }

    pub fn convert(self, opcode: Opcode, dtype: DType) -> Self {
        let ty = self.ty.with_dtype(dtype);
        let raw = self.code.builder.build_cast(opcode, self.raw, self.code.register_type(ty), "");
        self.code.value(ty, raw.built())
    }
}

impl<'a> Code<'a> {
    /// Compares LLVM integers, or vectors of them, of any width.
    pub fn compare_integers(
        &self,
        predicate: IntPredicate,
        left: BasicValueEnum<'a>,
        right: BasicValueEnum<'a>,
    ) -> BasicValueEnum<'a> {
        let builder = &self.builder;
        if left.is_vector_value() {
            let (left, right) = (left.into_vector_value(), right.into_vector_value());
            builder.build_int_compare(predicate, left, right, "").built().into()
        } else {
            let (left, right) = (left.into_int_value(), right.into_int_value());
            builder.build_int_compare(predicate, left, right, "").built().into()
        }
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident: $integer:ident $(or $float:ident)?;)*) => {$(
        impl<'a, T: Operand<'a>> ops::$operator<T> for Value<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                $(if self.is_float() {
                    return self.instruction(Opcode::$float, other);
                })?
                self.instruction(Opcode::$integer, other)
            }
        }
    )*};
}

operators! {
    Add add: Add or FAdd;
    Sub sub: Sub or FSub;
    Mul mul: Mul or FMul;
    Div div: SDiv or FDiv;
    BitAnd bitand: And;
    BitOr bitor: Or;
    BitXor bitxor: Xor;
    Shl shl: Shl;
    Shr shr: AShr;
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        let builder = &self.code.builder;
        match self.raw {
            _ if !self.is_float() => self.like(0) - self,
            BasicValueEnum::VectorValue(x) => self.with_raw(builder.build_float_neg(x, "").built()),
            x => self.with_raw(builder.build_float_neg(x.into_float_value(), "").built()),
        }
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}
