//! Conversions between dtypes, as [`gradfuse_ir::Scalar::cast`] defines them.

use gradfuse_ir::kernel::VectorType;
use gradfuse_ir::{Comparison, DType, Target};
use inkwell::types::FloatType;
use inkwell::values::{BasicValue, InstructionOpcode as Opcode};

use super::code::with_lanes;
use super::{Built, Value};

/// From here on, one instruction rounds a pair of values to bf16.
const FIRST_BF16_SM: u32 = 80;

impl<'a> Value<'a> {
    pub fn cast(self, to: DType) -> Self {
        use DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16};
        let (half, bfloat) = (self.code.context.f16_type(), self.code.context.bf16_type());
        let is_gpu = matches!(self.code.target, Target::Cuda { .. });
        let rounds_bf16 = matches!(self.code.target, Target::Cuda { sm: FIRST_BF16_SM.. });
        match (self.ty.dtype, to) {
            (F16, F16) | (BF16, BF16) | (F32, F32) | (F64, F64) => self,
            (Bool, Bool) => self,
            (Bool, _) => self.select(self.code.constant(self.ty.with_dtype(to), 1), 0),
            (F16 | BF16, Bool) => (self.convert(Opcode::ZExt, I32) & 0x7fff).cast(Bool),
            (_, Bool) => self.compare(Comparison::Ne, 0),
            (F16, F32) => self.through(half, Opcode::BitCast, Opcode::FPExt, F32),
            (F32, F16) => {
                // On x86, LLVM would round the f64 behind a `copysign` itself, by a library call.
                let own = if is_gpu { self } else { self.intrinsic("llvm.arithmetic.fence", &[]) };
                own.through(half, Opcode::FPTrunc, Opcode::BitCast, F16)
            }
            (BF16, F32) if is_gpu && self.is_loaded_in_pairs() => self.widen_bf16_pairs(),
            (BF16, F32) => (self.convert(Opcode::ZExt, I32) << 16).reinterpret(F32),
            (F32, BF16) if rounds_bf16 => {
                self.through(bfloat, Opcode::FPTrunc, Opcode::BitCast, BF16)
            }
            (F32, BF16) => self.round_to_bf16(),
            (F16 | BF16, _) | (_, F16 | BF16) => self.cast(F32).cast(to),
            (F32, F64) => self.convert(Opcode::FPExt, to),
            (F64, F32) => self.convert(Opcode::FPTrunc, to),
            (F32 | F64, I32 | I64) => self.truncate_saturating(to),
            (F32 | F64, I8 | U8 | I16 | U16) => {
                let (least, greatest) = to.integer_range();
                // One `max` instruction, which also makes a NaN the least value.
                let raised = self.compare(Comparison::Gt, least).select(self, least);
                let raised = if least == 0 { raised } else { raised.unless(self.is_nan(), 0) };
                let narrow = raised.at_most(greatest).convert(Opcode::FPToSI, I32).cast(to);
                // Told that no bit is lost, LLVM drops this along with a cast back to i32.
                match narrow.raw.as_instruction_value() {
                    Some(it) if least == 0 => {
                        it.set_no_unsigned_wrap_flag(true).expect("it truncates")
                    }
                    Some(it) => it.set_no_signed_wrap_flag(true).expect("it truncates"),
                    None => {}
                }
                narrow
            }
            (I32 | I64, F32 | F64) => self.convert(Opcode::SIToFP, to),
            (I8 | U8 | I16 | U16, F32 | F64) => self.cast(I32).cast(to),
            (from, _) if from.size() == to.size() => self.reinterpret(to),
            (from, _) if from.size() > to.size() => self.convert(Opcode::Trunc, to),
            (U8 | U16, _) => self.convert(Opcode::ZExt, to),
            (I8 | I16 | I32 | I64, _) => self.convert(Opcode::SExt, to),
            (from, _) => unreachable!("there is no cast from {from} to {to}"),
        }
    }

    /// Converts to LLVM's own `narrow` type by `first`, and on to `to` by `second`.
    fn through(self, narrow: FloatType<'a>, first: Opcode, second: Opcode, to: DType) -> Self {
        let (code, ty) = (self.code, self.ty.with_dtype(to));
        let narrow = with_lanes(narrow.into(), ty.lanes);
        let narrow = code.builder.build_cast(first, self.raw, narrow, "").built();
        code.value(ty, code.builder.build_cast(second, narrow, code.register_type(ty), "").built())
    }

    /// A vector that was put together from scalars would have to be packed first.
    fn is_loaded_in_pairs(self) -> bool {
        let source = self.raw.as_instruction_value().map(|it| it.get_opcode());
        self.ty.lanes.is_multiple_of(2) && source == Some(Opcode::Load)
    }

    /// A GPU holds two values in a register, and takes each out with one instruction.
    fn widen_bf16_pairs(self) -> Self {
        let pairs = self.ty.lanes / 2;
        let words = self.as_vector(VectorType { dtype: DType::I32, lanes: pairs });
        let picks: Vec<_> = (0..pairs).flat_map(|pair| [pair, pairs + pair]).collect();
        Value::shuffle(&[words << 16, words & -0x10000], &picks).reinterpret(DType::F32)
    }

    /// LLVM's own conversion is a library call on most machines.
    fn round_to_bf16(self) -> Self {
        const QUIET: i64 = 1 << 22;
        let bits = self.to_bits();
        let is_masking = matches!(self.code.target, Target::Cpu(level) if level.has_mask_registers())
            && self.ty.lanes > 1;
        let nearest = if is_masking {
            // Half a step is added unless the last kept bit and all below the half are 0.
            (bits + 0x8000).unless((bits & 0x1_7fff).compare(Comparison::Eq, 0), bits)
        } else {
            bits + 0x7fff + ((bits >> 16) & 1)
        };
        let rounded = nearest.unless(self.is_nan(), bits | QUIET);
        if !is_masking {
            return (rounded >> 16).convert(Opcode::Trunc, DType::BF16);
        }
        // One permutation takes the upper halves from two registers.
        let halves = rounded.as_vector(VectorType { dtype: DType::BF16, lanes: 2 * self.ty.lanes });
        Self::shuffle(&[halves], &(1..halves.ty.lanes).step_by(2).collect::<Vec<_>>())
    }

    /// LLVM's saturating intrinsic would take a vector apart.
    fn truncate_saturating(self, to: DType) -> Self {
        let (least, greatest) = to.integer_range();
        let is_too_large = self.compare(Comparison::Ge, -(least as f64));
        let in_range = self.at_least(least).unless(self.is_nan() | is_too_large, 0);
        in_range.convert(Opcode::FPToSI, to).unless(is_too_large, greatest)
    }
}
