//! The unary and binary ops.

use gradfuse_ir::{BinaryOp, Comparison, DType, Target, UnaryOp};
use inkwell::values::InstructionOpcode as Opcode;

use super::Value;
use crate::math;

impl Value<'_> {
    pub fn unary(self, op: UnaryOp) -> Self {
        match op {
            UnaryOp::Neg => -self,
            UnaryOp::Not => !self,
            UnaryOp::Abs => self.abs(),
            UnaryOp::Floor if self.is_float() => self.intrinsic("llvm.floor", &[]),
            UnaryOp::Floor => self,
            UnaryOp::Sqrt => self.intrinsic("llvm.sqrt", &[]),
            UnaryOp::Exp => math::exp(self),
            UnaryOp::Log => math::log(self),
            UnaryOp::Log1p => math::log1p(self),
            UnaryOp::Sigmoid => math::sigmoid(self),
            UnaryOp::Tanh => math::tanh(self),
            UnaryOp::Erf => math::erf(self),
            UnaryOp::Sin => math::sin(self),
            UnaryOp::Cos => math::cos(self),
        }
    }

    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        match op {
            BinaryOp::Add => self + other,
            BinaryOp::Sub => self - other,
            BinaryOp::Mul => self * other,
            BinaryOp::Div if self.is_float() => self / other,
            BinaryOp::Div => self.total_quotient(other),
            BinaryOp::Max => self.extremum(other, Self::at_least),
            BinaryOp::Min => self.extremum(other, Self::at_most),
            BinaryOp::And => self & other,
            BinaryOp::Or => self | other,
            BinaryOp::Xor => self.instruction(Opcode::Xor, other),
            BinaryOp::Shl => {
                let count = self.shift_count(other);
                self.instruction(Opcode::Shl, count).unless(count.compare(Comparison::Ne, other), 0)
            }
            BinaryOp::Shr => self.instruction(Opcode::AShr, self.shift_count(other)),
            BinaryOp::Pow if self.is_float() => math::pow(self, other),
            BinaryOp::Pow => self.integer_power(other),
            BinaryOp::Fmod if self.is_float() => math::fmod(self, other),
            BinaryOp::Fmod => self.instruction(Opcode::SRem, other.unless(other.may_trap(), 1)),
        }
    }

    pub fn abs(self) -> Self {
        match self.ty.dtype {
            DType::I32 | DType::I64 => self.at_least(-self),
            _ => self.intrinsic("llvm.fabs", &[]),
        }
    }

    /// `limit` keeps a NaN of its first operand, so only its second needs a test. A constant goes
    /// second, where the test folds away.
    fn extremum(self, other: Self, limit: fn(Self, Self) -> Self) -> Self {
        let (kept, tested) = if self.is_constant() { (other, self) } else { (self, other) };
        let result = limit(kept, tested);
        match self.code.target {
            _ if !self.is_float() => result,
            Target::Cpu(level) if !level.has_mask_registers() => result.nan_where(tested.is_nan()),
            // With AVX-512 the choice is only a mask on the instruction of `limit`.
            _ => result.unless(tested.is_nan(), tested),
        }
    }

    /// LLVM leaves a count outside the width undefined. Such a one becomes the greatest inside.
    fn shift_count(self, count: Self) -> Self {
        let last = 8 * self.ty.dtype.size() as i64 - 1;
        count.unless((count & !last).compare(Comparison::Ne, 0), last)
    }

    /// The hardware traps on a divisor of 0, and on -1 under the least integer.
    fn may_trap(self) -> Self {
        self.compare(Comparison::Eq, 0) | self.compare(Comparison::Eq, -1)
    }

    /// Multiplying by a divisor that may trap gives the quotient that we want.
    fn total_quotient(self, divisor: Self) -> Self {
        let may_trap = divisor.may_trap();
        (self / divisor.unless(may_trap, 1)).unless(may_trap, self * divisor)
    }

    /// By repeated squaring. Only 1 and -1 have negative powers that do not truncate to 0.
    fn integer_power(self, exponent: Self) -> Self {
        let is_negative = exponent.compare(Comparison::Lt, 0);
        let start = [self.like(1), self, exponent.unless(is_negative, exponent & 1)];
        let [power, ..] = self.code.iterate(start, |[power, square, bits]| {
            let power = (power * square).unless((bits & 1).compare(Comparison::Eq, 0), power);
            let rest = bits >> 1;
            ([power, square * square, rest], rest.compare(Comparison::Gt, 0))
        });
        power.unless(is_negative & self.abs().compare(Comparison::Ne, 1), 0)
    }
}
