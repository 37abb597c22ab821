//! Kernels for NVIDIA GPUs.

mod async_copy;
mod matrix;
mod predicated;

use gradfuse_ir::kernel::{
    FIRST_WARP_EXTREMUM_SM, GPU_SHARED_BYTES, GPU_VECTOR_BYTES, Kernel, Memory, Space, Statement,
    VectorType,
};
use gradfuse_ir::{DType, Error, ReduceOp, Result, Target, ensure, invalid};
use inkwell::AddressSpace;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::values::{InstructionOpcode as Opcode, PointerValue};

use crate::emit::{self, CACHE_LINE, Code, Machine, PartialAccess, Pointer, Value};
use crate::llvm::Processor;

/// LLVM ends the process on any other.
const KNOWN_SMS: [u32; 15] = [70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121];

const KERNEL_CONVENTION: u32 = 71;
const GLOBAL_SPACE: u16 = 1;
const SHARED_SPACE: u16 = 3;

/// Of 8 bytes each.
const MAX_PARAMETERS: usize = 512;

/// The newest GPU that LLVM knows and whose PTX runs on `sm`.
pub fn processor(sm: u32) -> Result<Processor> {
    let known = KNOWN_SMS.into_iter().rfind(|&known| known <= sm).ok_or_else(|| {
        Error::Unsupported(format!("expected sm_{} or later, got sm_{sm}", KNOWN_SMS[0]))
    })?;
    Ok(Processor { triple: "nvptx64-nvidia-cuda", name: format!("sm_{known}"), features: "" })
}

pub fn define<'ctx>(
    context: &'ctx Context,
    module: &Module<'ctx>,
    name: &str,
    kernel: &Kernel,
    sm: u32,
) -> Result<()> {
    check_shared_memory(kernel)?;
    let parameters = emit::parameter_types(context, kernel, GLOBAL_SPACE.into());
    if parameters.len() > MAX_PARAMETERS {
        let count = parameters.len();
        return Err(Error::Limit(format!(
            "{count} arguments are past the limit of {MAX_PARAMETERS}"
        )));
    }
    let function = module.add_function(name, context.void_type().fn_type(&parameters, false), None);
    function.set_call_conventions(KERNEL_CONVENTION);

    let code = &Code::new(context, module, function, Target::Cuda { sm });
    code.mark(AttributeLoc::Function, "convergent");
    // This adds no code. It stops LLVM from moving a load of shared memory out of the branch that
    // guards it, where it could race with a store or read what no thread has written.
    code.mark(AttributeLoc::Function, "sanitize_thread");
    code.set_option("nvvm.maxntid", &kernel.threads.to_string());
    // Even 1 must be said, or ptxas may spill registers to fit one more block on an SM.
    code.set_option("nvvm.minctasm", &kernel.min_blocks.to_string());
    // A few uniform branches cost less than an indirect one.
    code.set_option("no-jump-tables", "true");
    let has_barrier = emit::any_statement(&kernel.body, |it| *it == Statement::Barrier);
    for (position, written) in (0..).zip(emit::written_arguments(kernel)) {
        if !written {
            code.mark(AttributeLoc::Param(position), "readonly");
        }
        // `noalias` also says that no other thread writes there, which would let LLVM move loads
        // and stores across a barrier.
        if !(written && has_barrier) {
            code.mark(AttributeLoc::Param(position), "noalias");
        }
    }
    emit::body(code, &Gpu { code, module, name }, kernel)?;
    code.finish();
    Ok(())
}

fn check_shared_memory(kernel: &Kernel) -> Result<()> {
    let bytes = |memory: &Memory| match memory.space {
        Space::Argument { .. } => 0,
        Space::Local { elements } => {
            (elements as usize * memory.dtype.size()).next_multiple_of(CACHE_LINE as usize)
        }
    };
    match kernel.memories.iter().map(bytes).sum() {
        ..=GPU_SHARED_BYTES => Ok(()),
        total => Err(Error::Limit(format!(
            "{total} bytes of shared memory are past the limit of {GPU_SHARED_BYTES}"
        ))),
    }
}

struct Gpu<'a, 'ctx> {
    code: &'a Code<'a>,
    module: &'a Module<'ctx>,
    name: &'a str,
}

impl<'a> Gpu<'a, '_> {
    fn word(&self, value: impl Into<i64>) -> Value<'a> {
        self.code.constant(VectorType::scalar(DType::I32), value.into())
    }

    fn call(&self, intrinsic: &str, words: &[Value<'a>]) -> Value<'a> {
        let arguments: Vec<_> = words.iter().map(|word| word.raw).collect();
        let result = self.code.intrinsic(intrinsic, &[], &arguments).try_as_basic_value();
        self.code.value(VectorType::scalar(DType::I32), result.unwrap_basic())
    }

    fn special_register(&self, name: &str) -> Value<'a> {
        self.call(&format!("llvm.nvvm.read.ptx.sreg.{name}"), &[]).convert(Opcode::ZExt, DType::I64)
    }

    /// The hardware exchanges 32 bits at a time.
    #[deny(clippy::wildcard_enum_match_arm)]
    fn exchange_scalar(&self, value: Value<'a>, mask: u32) -> Value<'a> {
        let (whole_warp, last_lane) = (self.word(-1), self.word(31));
        let exchange = |word| {
            let arguments = [whole_warp, word, self.word(mask), last_lane];
            self.call("llvm.nvvm.shfl.sync.bfly.i32", &arguments)
        };
        let dtype = value.ty.dtype;
        match dtype {
            DType::Bool
            | DType::F16
            | DType::BF16
            | DType::I8
            | DType::U8
            | DType::I16
            | DType::U16 => {
                exchange(value.convert(Opcode::ZExt, DType::I32)).convert(Opcode::Trunc, dtype)
            }
            DType::F32 | DType::I32 => exchange(value.to_bits()).reinterpret(dtype),
            DType::F64 | DType::I64 => {
                let [low, high] = [value.to_bits(), value.to_bits() >> 32]
                    .map(|half| exchange(half.cast(DType::I32)).convert(Opcode::ZExt, DType::I64));
                (high << 32 | low).reinterpret(dtype)
            }
            _ => unreachable!("{dtype} cannot be exchanged"),
        }
    }
}

impl<'a> Machine<'a> for Gpu<'a, '_> {
    fn local(&self, bytes: u32) -> PointerValue<'a> {
        // LLVM would tell equal names apart by a dot, which ptxas refuses.
        let name = format!("{}_shared_{}", self.name, self.module.get_globals().count());
        let ty = self.module.get_context().i8_type().array_type(bytes);
        let global = self.module.add_global(ty, Some(AddressSpace::from(SHARED_SPACE)), &name);
        global.set_linkage(Linkage::Internal);
        global.set_initializer(&ty.get_undef());
        global.set_alignment(CACHE_LINE);
        global.as_pointer_value()
    }

    fn task(&self) -> Value<'a> {
        self.special_register("ctaid.x")
    }

    fn worker(&self) -> Value<'a> {
        self.task()
    }

    fn thread(&self) -> Value<'a> {
        self.special_register("tid.x")
    }

    fn barrier(&self) {
        self.code.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", &[], &[self.word(0).raw]);
    }

    fn warp_exchange(&self, value: Value<'a>, mask: u32) -> Result<Value<'a>> {
        let picks: Vec<_> = (0..value.ty.lanes).collect();
        let exchange = |&lane| self.exchange_scalar(value.lane(lane), mask);
        Ok(Value::shuffle(&picks.iter().map(exchange).collect::<Vec<_>>(), &picks))
    }

    fn warp_mul_add(&self, operands: [Value<'a>; 2], sums: Value<'a>) -> Result<Value<'a>> {
        matrix::mul_add(operands, sums)
    }

    fn warp_load(&self, row: Pointer<'a>, transposed: bool) -> Result<Value<'a>> {
        matrix::load(row, transposed)
    }

    /// The hardware compares integers, so the floats are mapped to those of the same order.
    fn warp_extremum(&self, op: ReduceOp, value: Value<'a>) -> Result<Value<'a>> {
        let target = self.code.target;
        let is_supported = matches!(target, Target::Cuda { sm: FIRST_WARP_EXTREMUM_SM.. });
        ensure!(
            is_supported && value.ty.dtype == DType::F32,
            "{target} has no {op} of a warp's {}",
            value.ty.dtype
        );
        let (name, nan) = match op {
            ReduceOp::Max => ("llvm.nvvm.redux.sync.max", i32::MAX),
            ReduceOp::Min => ("llvm.nvvm.redux.sync.min", i32::MIN),
            _ => return Err(invalid!("{op} is no extremum")),
        };
        // This is its own inverse.
        let flipped = |bits: Value<'a>| bits ^ ((bits >> 31) & i64::from(i32::MAX));
        let key = flipped(value.to_bits()).unless(value.is_nan(), i64::from(nan));
        Ok(flipped(self.call(name, &[key, self.word(-1)])).reinterpret(DType::F32))
    }

    fn stepped(&self, start: Pointer<'a>, count: Value<'a>, stride: Value<'a>) -> Pointer<'a> {
        predicated::stepped(start, count, stride)
    }

    fn predicated_load(&self, from: Pointer<'a>, condition: Value<'a>) -> Result<Value<'a>> {
        Ok(predicated::load(from, condition))
    }

    fn predicated_store(
        &self,
        to: Pointer<'a>,
        value: Value<'a>,
        condition: Value<'a>,
    ) -> Result<()> {
        predicated::store(to, value, condition);
        Ok(())
    }

    fn async_copy(&self, ends: [Pointer<'a>; 2], lanes: u32, condition: Value<'a>) -> Result<()> {
        async_copy::start(ends, lanes, condition)
    }

    fn commit_copies(&self) -> Result<()> {
        async_copy::call(self.code, "commit.group", &[])
    }

    fn await_copies(&self, latest: u32) -> Result<()> {
        async_copy::call(self.code, "wait.group", &[self.word(latest).raw])
    }

    /// A GPU hides latency by switching between warps.
    fn prefetch(&self, _: Pointer<'a>) {}

    fn gather(&self, base: Pointer<'a>, offsets: Value<'a>) -> Value<'a> {
        base.gather_lanes(offsets)
    }

    fn partial_access(&self, _: DType) -> PartialAccess {
        // LLVM turns these into predicated scalar accesses, which keeps the vector in registers.
        PartialAccess::Masked
    }

    fn vector_boundary(&self) -> u32 {
        GPU_VECTOR_BYTES
    }
}
