//! Translation of gradfuse kernels to host code and PTX.
//!
//! Kernel `i` of a slice is named `kernel_i`. No code that comes out refers to an outside symbol.

mod cpu;
mod emit;
mod llvm;
mod math;
mod nvptx;

use gradfuse_ir::kernel::{Expression, Kernel, Statement};
use gradfuse_ir::{CpuLevel, Result, Target};
use inkwell::context::Context;
use inkwell::targets::FileType;
use rayon::prelude::*;

use crate::llvm::Unit;

type OnEach<'f> = &'f (dyn Fn() + Sync);

/// Compiles each kernel to a position-independent ELF object, whose entry point is
/// `extern "C" fn(pointers: *const *mut u8, sizes: *const i64, task: i64, worker: i64)`.
/// Calls `on_each` whenever a kernel is done.
pub fn objects(kernels: &[Kernel], level: CpuLevel, on_each: OnEach) -> Result<Vec<Vec<u8>>> {
    in_parallel(kernels, Target::Cpu(level), FileType::Object, on_each)
}

/// PTX modules that hold the kernels in order. Calls `on_each` whenever a kernel is done.
///
/// The driver assembles a module on one thread, so a large program has several.
pub fn ptx(kernels: &[Kernel], sm: u32, on_each: OnEach) -> Result<Vec<String>> {
    // Enough to outweigh the fixed cost of loading a module.
    const MODULE_BYTES: usize = 128 << 10;
    joined_ptx(kernels, sm, MODULE_BYTES, on_each)
}

/// A module takes kernels until it has `module_bytes`. There is always one.
fn joined_ptx(
    kernels: &[Kernel],
    sm: u32,
    module_bytes: usize,
    on_each: OnEach,
) -> Result<Vec<String>> {
    const END_OF_HEADER: &str = ".address_size 64\n";
    let target = Target::Cuda { sm };
    if kernels.is_empty() {
        return Ok(vec![as_one_module(&[], target)?]);
    }
    let mut modules: Vec<String> = Vec::new();
    for kernel in in_parallel(kernels, target, FileType::Assembly, on_each)? {
        let kernel = String::from_utf8_lossy(&kernel);
        match modules.last_mut().filter(|last| last.len() < module_bytes) {
            Some(last) => *last += kernel.split_once(END_OF_HEADER).expect("PTX has a header").1,
            None => modules.push(kernel.into_owned()),
        }
    }
    Ok(modules)
}

/// The optimised LLVM IR of all kernels, as one module.
pub fn llvm_ir(kernels: &[Kernel], target: Target) -> Result<String> {
    let context = Context::create();
    Ok(Unit::new(&context, target, kernels.iter().enumerate())?.text())
}

/// The assembly of all kernels, as one module. For a GPU this is PTX.
#[deny(clippy::wildcard_enum_match_arm)]
pub fn assembly(kernels: &[Kernel], target: Target) -> Result<String> {
    match target {
        Target::Cpu(_) => as_one_module(kernels, target),
        Target::Cuda { sm } => Ok(joined_ptx(kernels, sm, usize::MAX, &|| ())?.concat()),
        _ => unreachable!("there is no back end for {target}"),
    }
}

pub fn llvm_version() -> (u32, u32, u32) {
    inkwell::support::get_llvm_version()
}

fn as_one_module(kernels: &[Kernel], target: Target) -> Result<String> {
    let context = Context::create();
    let unit = Unit::new(&context, target, kernels.iter().enumerate())?;
    Ok(String::from_utf8_lossy(&unit.output(FileType::Assembly)?).into_owned())
}

/// Makes a module of each kernel.
fn in_parallel(
    kernels: &[Kernel],
    target: Target,
    format: FileType,
    on_each: OnEach,
) -> Result<Vec<Vec<u8>>> {
    let compile = |kernel| {
        let context = Context::create();
        Unit::new(&context, target, [kernel])?.output(format).inspect(|_| on_each())
    };
    // Kernels differ widely in size, so idle threads must be able to steal any one of them.
    kernels.par_iter().enumerate().with_max_len(1).map(compile).collect()
}

/// Whether any kernel would use VNNI on a CPU that has it.
pub fn multiplies_bytes(kernels: &[Kernel]) -> bool {
    let is_dot = |it: &_| {
        matches!(it, Statement::Let(_, Expression::DotAdd(..) | Expression::NarrowDotAdd(..)))
    };
    kernels.iter().any(|kernel| emit::any_statement(&kernel.body, is_dot))
}
