//! Kernels for x86-64.

mod dot;
mod table_permute;

use gradfuse_ir::kernel::{Kernel, Statement, StoreMode, VectorType};
use gradfuse_ir::plan::WORKSPACE_MARGIN;
use gradfuse_ir::{CpuLevel, DType, Result, Target, invalid};
use inkwell::AddressSpace;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::values::{FunctionValue, PointerValue};

use crate::emit::{self, Built, CACHE_LINE, Code, Machine, PartialAccess, Pointer, Value};
use crate::llvm::Processor;

pub fn processor(level: CpuLevel) -> Processor {
    Processor {
        triple: "x86_64-unknown-linux-gnu",
        name: level.without_vnni().name().into(),
        // LLVM's tuning for x86-64-v4 keeps to half of each register unless told otherwise.
        features: match level {
            CpuLevel::Avx2Vnni => "+avxvnni",
            CpuLevel::Avx512Vnni => "-prefer-256-bit,+avx512vnni",
            _ => "-prefer-256-bit",
        },
    }
}

/// Adds the kernel and its entry point. They are two functions because only a parameter can be
/// `noalias`; a call for each task costs less than inlining does at compile time.
pub fn define<'ctx>(
    context: &'ctx Context,
    module: &Module<'ctx>,
    name: &str,
    kernel: &Kernel,
    level: CpuLevel,
) -> Result<()> {
    let mut parameters = emit::parameter_types(context, kernel, AddressSpace::default());
    let task_position = parameters.len();
    parameters.resize(task_position + 2, context.i64_type().into());
    let ty = context.void_type().fn_type(&parameters, false);
    let function = module.add_function(&format!("{name}_body"), ty, Some(Linkage::Internal));

    let code = &Code::new(context, module, function, Target::Cpu(level));
    // A large local must not step over the stack's guard page.
    code.set_option("probe-stack", "inline-asm");
    code.set_option("no-builtins", "");
    for (position, _) in (0..).zip(emit::written_arguments(kernel)) {
        code.mark(AttributeLoc::Param(position), "noalias");
    }
    let parameters = function.get_params();
    let [task, worker] =
        [0, 1].map(|n| code.value(VectorType::INDEX, parameters[task_position + n]));
    emit::body(code, &Cpu { code, level, task, worker }, kernel)?;
    let streams = |it: &_| matches!(it, Statement::Store { mode: StoreMode::Streaming, .. });
    if emit::any_statement(&kernel.body, streams) {
        code.intrinsic("llvm.x86.sse.sfence", &[], &[]);
    }
    code.finish();
    define_entry(context, module, name, kernel, level, function);
    Ok(())
}

/// Adds `fn(pointers, sizes, task, worker)`, which unpacks the two arrays and calls `body`.
fn define_entry<'ctx>(
    context: &'ctx Context,
    module: &Module<'ctx>,
    name: &str,
    kernel: &Kernel,
    level: CpuLevel,
    body: FunctionValue<'ctx>,
) {
    let (pointer, integer) = (context.ptr_type(AddressSpace::default()), context.i64_type());
    let parameters = [pointer.into(), pointer.into(), integer.into(), integer.into()];
    let entry = module.add_function(name, context.void_type().fn_type(&parameters, false), None);
    let (code, parameters) =
        (&Code::new(context, module, entry, Target::Cpu(level)), entry.get_params());
    let unpack = |array: usize, ty, count: usize| {
        let array = parameters[array].into_pointer_value();
        (0..count as i64).map(move |position| {
            let address = code.address(ty, array, code.index(position)).into_pointer_value();
            code.builder.build_load(ty, address, "").built()
        })
    };
    let arguments: Vec<_> = unpack(0, pointer.into(), emit::written_arguments(kernel).count())
        .chain(unpack(1, integer.into(), kernel.sizes as usize))
        .chain(parameters[2..].iter().copied())
        .map(Into::into)
        .collect();
    let call = || _ = code.builder.build_call(body, &arguments, "").built();
    if kernel.keeps_subnormals {
        with_gradual_underflow(code, call)
    } else {
        call()
    }
    code.finish();
}

/// The runtime has the thread flush subnormals. This clears those bits of MXCSR during `work`.
fn with_gradual_underflow(code: &Code, work: impl FnOnce()) {
    const ALL_EXCEPTIONS_MASKED: u64 = 0x3f << 7;
    let word = code.context.i32_type();
    let [before, gradual] = [(); 2].map(|()| code.stack_slot(word));
    code.builder.build_store(gradual, word.const_int(ALL_EXCEPTIONS_MASKED, false)).built();
    code.intrinsic("llvm.x86.sse.stmxcsr", &[], &[before.into()]);
    code.intrinsic("llvm.x86.sse.ldmxcsr", &[], &[gradual.into()]);
    work();
    code.intrinsic("llvm.x86.sse.ldmxcsr", &[], &[before.into()]);
}

struct Cpu<'a> {
    code: &'a Code<'a>,
    level: CpuLevel,
    task: Value<'a>,
    worker: Value<'a>,
}

impl<'a> Cpu<'a> {
    fn empty_assembly(&self, constraints: String, operands: &[Value<'a>]) {
        let (context, operands) = (self.code.context, operands.iter().map(|it| it.raw));
        let types: Vec<_> = operands.clone().map(|it| it.get_type().into()).collect();
        let ty = context.void_type().fn_type(&types, false);
        let asm =
            context.create_inline_asm(ty, String::new(), constraints, true, false, None, false);
        let arguments: Vec<_> = operands.map(Into::into).collect();
        self.code.builder.build_indirect_call(ty, asm, &arguments, "").built();
    }
}

impl<'a> Machine<'a> for Cpu<'a> {
    fn local(&self, bytes: u32) -> PointerValue<'a> {
        // A tail loads a whole vector, as it does from the workspace. Past the end of a stack slot
        // that is undefined.
        let bytes = bytes + WORKSPACE_MARGIN as u32;
        let slot = self.code.stack_slot(self.code.context.i8_type().array_type(bytes));
        emit::align(slot, CACHE_LINE);
        slot
    }

    fn task(&self) -> Value<'a> {
        self.task
    }

    fn worker(&self) -> Value<'a> {
        self.worker
    }

    fn thread(&self) -> Value<'a> {
        self.code.index(0)
    }

    fn barrier(&self) {}

    /// An empty piece of assembly that claims to overwrite the registers.
    fn vacate(&self) {
        let count = if self.level.has_mask_registers() { 32 } else { 16 };
        let registers: Vec<_> = (0..count).map(|number| format!("~{{xmm{number}}}")).collect();
        self.empty_assembly(registers.join(","), &[]);
    }

    /// One that claims to read the value.
    fn complete(&self, value: Value<'a>) {
        self.empty_assembly("v".into(), &[value]);
    }

    fn warp_exchange(&self, _: Value<'a>, _: u32) -> Result<Value<'a>> {
        Err(invalid!("a host kernel has no warp to exchange values with"))
    }

    fn table_permute(&self, table: &[Value<'a>], picks: Value<'a>) -> Result<Value<'a>> {
        Ok(table_permute::table_permute(self.level, table, picks))
    }

    fn dot_add(
        &self,
        operands: [Value<'a>; 2],
        sums: Value<'a>,
        is_narrow: bool,
    ) -> Result<Value<'a>> {
        Ok(dot::dot_add(self.level, operands, sums, is_narrow))
    }

    fn prefetch(&self, address: Pointer<'a>) {
        let constant = |value: i64| self.code.constant(VectorType::scalar(DType::I32), value).raw;
        let [for_reading, into_all_levels, as_data] = [0, 3, 1].map(constant);
        let arguments = [address.raw.into(), for_reading, into_all_levels, as_data];
        self.code.intrinsic("llvm.prefetch", &[address.raw.get_type().into()], &arguments);
    }

    fn gather(&self, base: Pointer<'a>, offsets: Value<'a>) -> Value<'a> {
        let has_instruction = base.dtype.size() >= 4 && offsets.ty.lanes >= 8;
        match self.level.has_mask_registers() && has_instruction {
            true => base.gather_vector(offsets),
            false => base.gather_lanes(offsets),
        }
    }

    fn partial_access(&self, dtype: DType) -> PartialAccess {
        match self.level.has_mask_registers() || dtype.size() >= 4 {
            true => PartialAccess::Masked,
            false => PartialAccess::Loop,
        }
    }

    fn vector_boundary(&self) -> u32 {
        1
    }
}
