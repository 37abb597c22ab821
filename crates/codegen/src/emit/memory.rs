//! Loads and stores.

use gradfuse_ir::kernel::VectorType;
use gradfuse_ir::{Comparison, DType, Target};
use inkwell::attributes::AttributeLoc;
use inkwell::types::{BasicType, BasicTypeEnum};
use inkwell::values::{
    BasicValue, BasicValueEnum, InstructionOpcode as Opcode, InstructionValue, PointerValue,
};
use inkwell::{AtomicOrdering, AtomicRMWBinOp, IntPredicate};

use super::{Built, Code, Value};

/// The alignment of local memory, and the most that a streaming store can count on.
pub const CACHE_LINE: u32 = 64;

/// The address of an element.
#[derive(Clone, Copy)]
pub struct Pointer<'a> {
    pub code: &'a Code<'a>,
    pub dtype: DType,
    pub raw: PointerValue<'a>,
}

/// How a machine reaches only some lanes of a vector in memory.
#[derive(Clone, Copy)]
pub enum PartialAccess {
    Masked,
    /// A scalar loop through a stack slot, which is far less code than a branch for each lane.
    Loop,
}

impl<'a> Pointer<'a> {
    pub fn at(self, offset: Value<'a>) -> Self {
        let address = self.code.address(self.stored_type(1), self.raw, offset);
        Self { raw: address.into_pointer_value(), ..self }
    }

    /// The address is a multiple of the vector's size, or of `boundary` bytes.
    pub fn load(self, lanes: u32, boundary: u32) -> Value<'a> {
        let loaded = self.read(lanes);
        if boundary > 1 {
            align(loaded, self.vector_alignment(lanes, boundary));
        }
        self.decode(lanes, loaded)
    }

    /// `boundary` is as for a load.
    pub fn store(self, value: Value<'a>, boundary: u32) -> InstructionValue<'a> {
        let store = self.write(self.encode(value));
        store.set_alignment(self.vector_alignment(value.ty.lanes, boundary)).built();
        store
    }

    pub fn store_streaming(self, value: Value<'a>) {
        let (context, store) = (self.code.context, self.store(value, CACHE_LINE));
        let yes = context.metadata_node(&[context.i32_type().const_int(1, false).into()]);
        store.set_metadata(yes, context.get_kind_id("nontemporal")).built();
    }

    /// Stores the first `count` lanes. The count may be any number.
    pub fn store_leading(self, value: Value<'a>, count: Value<'a>, access: PartialAccess) {
        let (code, lanes) = (self.code, value.ty.lanes);
        let count = clamp_to_lanes(count, lanes);
        let store = |value| _ = self.write(self.encode(value));
        match (count.raw.into_int_value().get_zero_extended_constant(), access) {
            (Some(0), _) => {}
            (Some(count), _) => store(value.part(0, count as u32)),
            _ if lanes == 1 => code.when(count.cast(DType::Bool), || store(value)),
            (None, PartialAccess::Masked) => {
                // If LLVM 22 finds that a store of narrowed integers has one lane, it stores that
                // lane at its old width.
                let is_integral = !matches!(value.ty.dtype, DType::F32 | DType::F64);
                let count = if is_integral { hidden(count) } else { count };
                let stored = self.encode(value);
                let overloads = [stored.get_type(), self.raw.get_type().into()];
                let arguments = [stored, self.raw.into(), leading_mask(count, lanes).raw];
                let call = code.intrinsic("llvm.masked.store", &overloads, &arguments);
                call.set_alignment_attribute(AttributeLoc::Param(1), self.alignment());
            }
            (None, PartialAccess::Loop) => {
                let slot = self.slot_holding(self.encode(value));
                self.copy_from(slot, code.index(0), count);
            }
        }
    }

    /// Loads from `offset` on, without touching elements outside `0..length`.
    pub fn load_within(
        self,
        offset: Value<'a>,
        length: Value<'a>,
        lanes: u32,
        access: PartialAccess,
    ) -> Value<'a> {
        let (code, start) = (self.code, self.at(offset));
        let at_edge = || {
            let [first, end] = [-offset, length - offset].map(|lane| clamp_to_lanes(lane, lanes));
            // Lanes that are left out get zeros, since LLVM would spread an undefined value.
            let zeros = self.stored_type(lanes).const_zero();
            match access {
                PartialAccess::Masked if lanes > 1 => {
                    let mask = leading_mask(end, lanes) & !leading_mask(first, lanes);
                    self.read_masked("llvm.masked.load", start.raw.into(), mask)
                }
                PartialAccess::Masked | PartialAccess::Loop => {
                    let slot = self.slot_holding(zeros);
                    slot.copy_from(start, first, end);
                    slot.read(lanes)
                }
            }
        };
        // One unsigned comparison tests both ends, and its bound is invariant in most loops.
        let starts = (length - (i64::from(lanes) - 1)).at_least(0);
        let is_inside = code.compare_integers(IntPredicate::ULT, offset.raw, starts.raw);
        let is_inside = code.value(VectorType::scalar(DType::Bool), is_inside);
        self.decode(lanes, code.usually(is_inside, || start.read(lanes), at_edge))
    }

    /// Gathers by one scalar load for each lane.
    pub fn gather_lanes(self, offsets: Value<'a>) -> Value<'a> {
        let lanes = offsets.ty.lanes;
        let element = |lane| self.at(offsets.lane(lane)).read(1);
        match lanes {
            1 => self.decode(lanes, element(0)),
            _ => self.decode(lanes, self.code.assemble(lanes, (0..lanes).map(element))),
        }
    }

    /// Gathers by the machine's own instruction.
    pub fn gather_vector(self, offsets: Value<'a>) -> Value<'a> {
        let addresses = self.code.address(self.stored_type(1), self.raw, offsets);
        let all = self.code.constant(offsets.ty.with_dtype(DType::Bool), true);
        self.decode(offsets.ty.lanes, self.read_masked("llvm.masked.gather", addresses, all))
    }

    pub fn atomic_min(self, value: Value<'a>) {
        let (op, value) = (AtomicRMWBinOp::UMin, value.raw.into_int_value());
        self.code.builder.build_atomicrmw(op, self.raw, value, AtomicOrdering::Monotonic).built();
    }

    fn copy_from(self, source: Self, first: Value<'a>, end: Value<'a>) {
        self.code.repeat(first, end, 1, |lane| self.at(lane).write(source.at(lane).read(1)));
    }

    fn slot_holding(self, stored: BasicValueEnum<'a>) -> Self {
        let slot = Self { raw: self.code.stack_slot(stored.get_type()), ..self };
        slot.write(stored);
        slot
    }

    fn read(self, lanes: u32) -> BasicValueEnum<'a> {
        let loaded = self.code.builder.build_load(self.stored_type(lanes), self.raw, "").built();
        align(loaded, self.read_alignment());
        loaded
    }

    fn read_masked(
        self,
        intrinsic: &str,
        source: BasicValueEnum<'a>,
        mask: Value<'a>,
    ) -> BasicValueEnum<'a> {
        let ty = self.stored_type(mask.ty.lanes);
        let arguments = [source, mask.raw, ty.const_zero()];
        let call = self.code.intrinsic(intrinsic, &[ty, source.get_type()], &arguments);
        call.set_alignment_attribute(AttributeLoc::Param(0), self.read_alignment());
        call.try_as_basic_value().unwrap_basic()
    }

    fn write(self, stored: BasicValueEnum<'a>) -> InstructionValue<'a> {
        let store = self.code.builder.build_store(self.raw, stored).built();
        store.set_alignment(self.alignment()).built();
        store
    }

    /// From the form in memory to the form in registers, which differ for bools.
    fn decode(self, lanes: u32, mut raw: BasicValueEnum<'a>) -> Value<'a> {
        if self.dtype == DType::Bool {
            raw = self.code.compare_integers(IntPredicate::NE, raw, raw.get_type().const_zero());
        }
        self.code.value(VectorType { dtype: self.dtype, lanes }, raw)
    }

    fn encode(self, value: Value<'a>) -> BasicValueEnum<'a> {
        assert_eq!(value.ty.dtype, self.dtype, "a kernel stores values of its memory's dtype");
        if self.dtype != DType::Bool {
            return value.raw;
        }
        let bytes = self.stored_type(value.ty.lanes);
        self.code.builder.build_cast(Opcode::ZExt, value.raw, bytes, "").built()
    }

    fn stored_type(self, lanes: u32) -> BasicTypeEnum<'a> {
        self.code.memory_type(VectorType { dtype: self.dtype, lanes })
    }

    fn alignment(self) -> u32 {
        self.dtype.size() as u32
    }

    /// The host reads a tensor where it lies in its file, which may be at any address.
    fn read_alignment(self) -> u32 {
        if matches!(self.code.target, Target::Cpu(_)) { 1 } else { self.alignment() }
    }

    fn vector_alignment(self, lanes: u32, boundary: u32) -> u32 {
        (self.alignment() << lanes.trailing_zeros()).min(boundary).max(self.alignment())
    }
}

/// Sets the alignment of a load or a stack slot.
pub fn align<'a>(value: impl BasicValue<'a>, bytes: u32) {
    let instruction = value.as_instruction_value().expect("loads and slots are never folded");
    instruction.set_alignment(bytes).built();
}

fn clamp_to_lanes(count: Value, lanes: u32) -> Value {
    count.at_least(0).at_most(i64::from(lanes))
}

/// The same scalar, of which LLVM knows nothing.
fn hidden(value: Value) -> Value {
    let (code, ty) = (value.code, value.raw.get_type());
    let ty = ty.fn_type(&[ty.into()], false);
    let asm =
        code.context.create_inline_asm(ty, String::new(), "=r,0".into(), false, false, None, false);
    let call = code.builder.build_indirect_call(ty, asm, &[value.raw.into()], "").built();
    for pure in ["memory", "nounwind", "willreturn"] {
        call.add_attribute(AttributeLoc::Function, code.attribute(pure, 0));
    }
    value.with_raw(call.try_as_basic_value().unwrap_basic())
}

/// True in the first `count` of `lanes`.
fn leading_mask(count: Value, lanes: u32) -> Value {
    let numbers = count.code.lanes(DType::I32, 0..i64::from(lanes));
    numbers.compare(Comparison::Lt, count.cast(DType::I32).splat(lanes))
}
