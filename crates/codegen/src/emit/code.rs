//! The function being written: its types, constants, calls and control flow.

use std::cell::Cell;

use gradfuse_ir::kernel::VectorType;
use gradfuse_ir::{Comparison, DType, Scalar, Target};
use half::{bf16, f16};
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::basic_block::BasicBlock;
use inkwell::builder::Builder;
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::llvm_sys::core::LLVMBuildGEP2;
use inkwell::module::Module;
use inkwell::types::{self, AsTypeRef, BasicType, BasicTypeEnum};
use inkwell::values::{
    AsValueRef, BasicValueEnum, CallSiteValue, FunctionValue, InstructionValue, PointerValue,
};

use super::Value;

/// Takes the result of an LLVM call that fails only when it is misused.
pub trait Built<T> {
    fn built(self) -> T;
}

impl<T, E: std::fmt::Debug> Built<T> for Result<T, E> {
    #[track_caller]
    fn built(self) -> T {
        self.expect("the builder is inside a block, and has operands of the right kinds")
    }
}

/// What a function needs of its module. A `Module` is invariant in its lifetime, so holding one
/// directly would give every value a second lifetime.
trait Intrinsics {
    fn declare(&self, name: &str, overloads: &[BasicTypeEnum]) -> FunctionValue<'_>;
}

impl Intrinsics for Module<'_> {
    fn declare(&self, name: &str, overloads: &[BasicTypeEnum]) -> FunctionValue<'_> {
        let intrinsic = Intrinsic::find(name).and_then(|it| it.get_declaration(self, overloads));
        intrinsic.expect("the linked version of LLVM has every intrinsic that we name")
    }
}

pub struct Code<'a> {
    pub context: &'a Context,
    pub target: Target,
    /// Whether the math functions must take and give subnormals.
    pub keeps_subnormals: Cell<bool>,
    pub builder: Builder<'a>,
    pub function: FunctionValue<'a>,
    /// Stays at the end of the entry block, which holds only stack slots.
    entry: Builder<'a>,
    intrinsics: &'a dyn Intrinsics,
}

impl<'a> Code<'a> {
    /// Starts the body of `function`.
    pub fn new(
        context: &'a Context,
        module: &'a Module,
        function: FunctionValue<'a>,
        target: Target,
    ) -> Self {
        let (entry, builder) = (context.create_builder(), context.create_builder());
        let keeps_subnormals = Cell::new(false);
        let code = Self {
            context,
            target,
            keeps_subnormals,
            builder,
            function,
            entry,
            intrinsics: module,
        };
        let (slots, start) = (code.block("slots"), code.block("start"));
        code.entry.position_at_end(slots);
        code.entry.position_before(&code.entry.build_unconditional_branch(start).built());
        code.builder.position_at_end(start);
        code.mark(AttributeLoc::Function, "nounwind");
        code
    }

    pub fn finish(&self) {
        self.builder.build_return(None).built();
    }

    /// An attribute that LLVM itself defines, such as `noalias`.
    pub fn attribute(&self, name: &str, value: u64) -> Attribute {
        self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), value)
    }

    pub fn mark(&self, place: AttributeLoc, name: &str) {
        self.function.add_attribute(place, self.attribute(name, 0));
    }

    /// Sets an attribute that only a back end reads.
    pub fn set_option(&self, key: &str, value: &str) {
        let attribute = self.context.create_string_attribute(key, value);
        self.function.add_attribute(AttributeLoc::Function, attribute);
    }

    /// 16-bit floats are integers to LLVM, so that nothing touches their bits.
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn register_type(&self, ty: VectorType) -> BasicTypeEnum<'a> {
        let element = match ty.dtype {
            DType::I8 | DType::U8 => self.context.i8_type().into(),
            DType::F16 | DType::BF16 | DType::I16 | DType::U16 => self.context.i16_type().into(),
            DType::F32 => self.context.f32_type().into(),
            DType::F64 => self.context.f64_type().into(),
            DType::I32 => self.context.i32_type().into(),
            DType::I64 => self.context.i64_type().into(),
            DType::Bool => self.context.bool_type().into(),
            _ => unreachable!("{} has no register", ty.dtype),
        };
        with_lanes(element, ty.lanes)
    }

    pub fn memory_type(&self, ty: VectorType) -> BasicTypeEnum<'a> {
        match ty.dtype {
            DType::Bool => with_lanes(self.context.i8_type().into(), ty.lanes),
            _ => self.register_type(ty),
        }
    }

    pub fn value(&'a self, ty: VectorType, raw: impl Into<BasicValueEnum<'a>>) -> Value<'a> {
        Value { code: self, ty, raw: raw.into() }
    }

    pub fn constant(&'a self, ty: VectorType, value: impl Into<Scalar>) -> Value<'a> {
        let element = self.element(ty.dtype, value.into());
        self.constant_of(ty, &vec![element; ty.lanes as usize])
    }

    pub fn index(&'a self, value: impl Into<i64>) -> Value<'a> {
        self.constant(VectorType::INDEX, value.into())
    }

    /// A constant with one of `values` in each lane.
    pub fn lanes(
        &'a self,
        dtype: DType,
        values: impl IntoIterator<Item: Into<Scalar>>,
    ) -> Value<'a> {
        let elements: Vec<_> = values.into_iter().map(|n| self.element(dtype, n.into())).collect();
        self.constant_of(VectorType { dtype, lanes: elements.len() as u32 }, &elements)
    }

    fn constant_of(&'a self, ty: VectorType, elements: &[BasicValueEnum<'a>]) -> Value<'a> {
        match elements {
            [only] => self.value(ty, *only),
            _ => self.value(ty, types::VectorType::const_vector(elements)),
        }
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn element(&self, dtype: DType, value: Scalar) -> BasicValueEnum<'a> {
        let (ty, value) = (self.register_type(VectorType::scalar(dtype)), value.cast(dtype));
        let bits = match dtype {
            DType::F32 | DType::F64 => {
                return ty.into_float_type().const_float(value.as_f64()).into();
            }
            DType::F16 => f16::from_f64(value.as_f64()).to_bits().into(),
            DType::BF16 => bf16::from_f64(value.as_f64()).to_bits().into(),
            DType::I8 | DType::U8 => (value.as_i64() as u8).into(),
            DType::I16 | DType::U16 => (value.as_i64() as u16).into(),
            DType::I32 => (value.as_i64() as u32).into(),
            DType::I64 | DType::Bool => value.as_i64() as u64,
            _ => unreachable!("{dtype} has no constants"),
        };
        ty.into_int_type().const_int(bits, false).into()
    }

    pub fn intrinsic(
        &self,
        name: &str,
        overloads: &[BasicTypeEnum<'a>],
        arguments: &[BasicValueEnum<'a>],
    ) -> CallSiteValue<'a> {
        let arguments: Vec<_> = arguments.iter().map(|&argument| argument.into()).collect();
        self.builder.build_call(self.intrinsics.declare(name, overloads), &arguments, "").built()
    }

    pub fn stack_slot(&self, ty: impl BasicType<'a>) -> PointerValue<'a> {
        self.entry.build_alloca(ty, "").built()
    }

    /// The address `offset` elements from `base`, which may lie outside the allocation. A vector of
    /// offsets gives a vector of addresses, for which inkwell has no call.
    #[allow(unsafe_code)]
    pub fn address(
        &self,
        element: BasicTypeEnum<'a>,
        base: PointerValue<'a>,
        offset: Value<'a>,
    ) -> BasicValueEnum<'a> {
        let (builder, element) = (self.builder.as_mut_ptr(), element.as_type_ref());
        let (base, mut index) = (base.as_value_ref(), offset.raw.as_value_ref());
        // SAFETY: all references are live and of one context, the builder is inside a block, and a
        // single index is valid for any element type.
        unsafe {
            BasicValueEnum::new(LLVMBuildGEP2(builder, element, base, &mut index, 1, c"".as_ptr()))
        }
    }

    pub fn when<T>(&self, condition: Value<'a>, body: impl FnOnce() -> T) -> T {
        let (inside, after) = (self.block("then"), self.block("after"));
        self.branch(condition, inside, after);
        self.builder.position_at_end(inside);
        let result = body();
        self.continue_at(after);
        result
    }

    /// Gives `usual()` where `condition` holds, and moves the code of `rare()` out of the way.
    pub fn usually(
        &'a self,
        condition: Value<'a>,
        usual: impl FnOnce() -> BasicValueEnum<'a>,
        rare: impl FnOnce() -> BasicValueEnum<'a>,
    ) -> BasicValueEnum<'a> {
        const ODDS: u64 = 2000;
        let [hot, cold, after] = ["usual", "rare", "after"].map(|name| self.block(name));
        let weight = |weight| self.context.i32_type().const_int(weight, false).into();
        let label = self.context.metadata_string("branch_weights").into();
        let weights = self.context.metadata_node(&[label, weight(ODDS), weight(1)]);
        let branch = self.branch(condition, hot, cold);
        branch.set_metadata(weights, self.context.get_kind_id("prof")).built();

        self.builder.position_at_end(hot);
        let (usual, hot_end) = (usual(), self.continue_at(after));
        self.builder.position_at_end(cold);
        let (rare, cold_end) = (rare(), self.continue_at(after));
        let joined = self.builder.build_phi(usual.get_type(), "").built();
        joined.add_incoming(&[(&usual, hot_end), (&rare, cold_end)]);
        joined.as_basic_value()
    }

    /// A counted loop. Its test is at the bottom, so that invariant loads can be hoisted.
    pub fn repeat<T>(
        &'a self,
        start: Value<'a>,
        end: Value<'a>,
        step: u32,
        body: impl FnOnce(Value<'a>) -> T,
    ) -> T {
        self.when(start.compare(Comparison::Lt, end), || {
            let (top, after) = (self.block("loop"), self.block("done"));
            let before = self.continue_at(top);
            let phi = self.builder.build_phi(start.raw.get_type(), "").built();
            let counter = start.with_raw(phi.as_basic_value());
            let result = body(counter);
            let step = counter.like(i64::from(step)).raw.into_int_value();
            let next = self.builder.build_int_nsw_add(counter.raw.into_int_value(), step, "");
            let next = counter.with_raw(next.built());
            phi.add_incoming(&[(&start.raw, before), (&next.raw, self.current_block())]);
            self.branch(next.compare(Comparison::Lt, end), top, after);
            self.builder.position_at_end(after);
            result
        })
    }

    /// Applies `step` to `start`, and again for as long as it asks for that in any lane.
    pub fn iterate<const N: usize>(
        &'a self,
        start: [Value<'a>; N],
        step: impl FnOnce([Value<'a>; N]) -> ([Value<'a>; N], Value<'a>),
    ) -> [Value<'a>; N] {
        let (top, after) = (self.block("step"), self.block("settled"));
        let before = self.continue_at(top);
        let phis = start.map(|value| self.builder.build_phi(value.raw.get_type(), "").built());
        let (next, again) =
            step(std::array::from_fn(|n| start[n].with_raw(phis[n].as_basic_value())));
        for ((phi, first), next) in phis.iter().zip(start).zip(next) {
            phi.add_incoming(&[(&first.raw, before), (&next.raw, self.current_block())]);
        }
        self.branch(again.any(), top, after);
        self.builder.position_at_end(after);
        next
    }

    fn branch(
        &self,
        condition: Value<'a>,
        taken: BasicBlock<'a>,
        otherwise: BasicBlock<'a>,
    ) -> InstructionValue<'a> {
        let condition = condition.raw.into_int_value();
        self.builder.build_conditional_branch(condition, taken, otherwise).built()
    }

    /// Ends the current block, which it returns, with a jump to `next`.
    fn continue_at(&self, next: BasicBlock<'a>) -> BasicBlock<'a> {
        let ended = self.current_block();
        self.builder.build_unconditional_branch(next).built();
        self.builder.position_at_end(next);
        ended
    }

    fn current_block(&self) -> BasicBlock<'a> {
        self.builder.get_insert_block().expect("the builder is inside a block")
    }

    fn block(&self, name: &str) -> BasicBlock<'a> {
        self.context.append_basic_block(self.function, name)
    }
}

/// The type of `lanes` integers or floats.
pub fn with_lanes(element: BasicTypeEnum, lanes: u32) -> BasicTypeEnum {
    match element {
        _ if lanes == 1 => element,
        BasicTypeEnum::FloatType(float) => float.vec_type(lanes).into(),
        _ => element.into_int_type().vec_type(lanes).into(),
    }
}
