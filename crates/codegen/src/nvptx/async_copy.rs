//! `cp.async`: copies from global to shared memory that pass through no register.

use gradfuse_ir::kernel::{ASYNC_COPY_BYTES, FIRST_ASYNC_COPY_SM, GPU_VECTOR_BYTES, VectorType};
use gradfuse_ir::{DType, Result, Target, ensure};
use inkwell::values::BasicValueEnum;

use crate::emit::{Code, Pointer, Value};

pub fn start<'a>([to, from]: [Pointer<'a>; 2], lanes: u32, condition: Value<'a>) -> Result<()> {
    let (code, bytes) = (to.code, lanes * to.dtype.size() as u32);
    ensure!(
        to.dtype == from.dtype && ASYNC_COPY_BYTES.contains(&bytes),
        "cp.async cannot copy {lanes} {} to {}",
        from.dtype,
        to.dtype
    );
    // Only the widest copies may go past L1.
    let cache = if bytes == GPU_VECTOR_BYTES { "cg" } else { "ca" };
    let source_bytes =
        condition.select(code.constant(VectorType::scalar(DType::I32), i64::from(bytes)), 0);
    let arguments = [to.raw.into(), from.raw.into(), source_bytes.raw];
    call(code, &format!("{cache}.shared.global.{bytes}.s"), &arguments)
}

/// LLVM ends the process on an instruction that its target lacks.
pub fn call<'a>(code: &Code<'a>, name: &str, arguments: &[BasicValueEnum<'a>]) -> Result<()> {
    let is_supported = matches!(code.target, Target::Cuda { sm: FIRST_ASYNC_COPY_SM.. });
    ensure!(is_supported, "{} has no asynchronous copies", code.target);
    code.intrinsic(&format!("llvm.nvvm.cp.async.{name}"), &[], arguments);
    Ok(())
}
