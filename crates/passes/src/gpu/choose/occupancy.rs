//! Occupancy: estimates a GEMM's registers, to tell whether several blocks fit on an SM.
//!
//! ```text
//! .minnctapersm 1      ptxas takes 150 registers for each of 256 threads: one block on an SM
//! .minnctapersm 2      it makes do with 128, and spills what does not fit
//! ```
//!
//! The counts are fitted to where ptxas starts to spill. `tests/tests/assembly.rs` checks them.

use gradfuse_ir::DType;

use super::gemm::{Problem, Tiling};
use crate::gpu::alignment::is_multiple;
use crate::gpu::schedule::{MmaAtom, Operand};
use crate::loop_ir::{Context, Expr, Matmul};
use crate::target::{Gpu, costs};

/// What an atom's fragments take, with the loop itself.
const FMA_REGISTERS: u32 = 58;
const TENSOR_CORE_REGISTERS: u32 = 42;

/// For the tests of an axis that ends inside a tile.
const EDGE_REGISTERS: u32 = 4;

/// What a transcendental function in the epilogue takes beyond the main loop of FMA, while the sums
/// of later slabs wait.
const FUNCTION_REGISTERS: u32 = 4;

/// Whether an SM holds the blocks that `gpu` asks for, with no spill.
pub(super) fn fits(
    matmul: &Matmul,
    problem: &Problem,
    tiling: &Tiling,
    operands: &[Operand; 2],
    context: &Context,
    gpu: &Gpu,
) -> bool {
    let Tiling { tile, atom, shared_tiles, copies } = tiling;
    let threads = atom.threads();
    let budget = gpu.registers / (gpu.gemm_blocks * threads);
    let epilogue = if matches!(atom, MmaAtom::Fma(_)) { epilogue_registers(matmul) } else { 0 };
    let [left, right] = [0, 1].map(|side| {
        let elements = shared_tiles[side].lines * shared_tiles[side].k;
        copy_registers(&operands[side], elements / (threads * copies[side].lanes), context)
    });
    // M is open in most models, so the other counts allow for its edge.
    let axes = [(&problem.n, tile.n), (&problem.k, shared_tiles[0].k)];
    let edges = axes.into_iter().filter(|&(length, side)| !is_multiple(length, side)).count();
    budget >= gpu.thread_registers
        || least_registers(tiling) + epilogue + left + right + EDGE_REGISTERS * edges as u32
            <= budget
}

/// A thread's sums, and its atom's fragments.
pub(super) fn least_registers(Tiling { tile, atom, .. }: &Tiling) -> u32 {
    let (sum, fragments) = match atom {
        MmaAtom::Fma(fma) => (fma.vector.dtype, FMA_REGISTERS),
        MmaAtom::TensorCore(_) => (DType::F32, TENSOR_CORE_REGISTERS),
    };
    tile.m * tile.n / atom.threads() * (sum.size() as u32).div_ceil(4) + fragments
}

fn epilogue_registers(matmul: &Matmul) -> u32 {
    let mut exprs = matmul.epilogue.iter().flat_map(|stmt| stmt.exprs.all());
    let is_long =
        |expr: &Expr| matches!(*expr, Expr::Unary(op, _) if costs::unary(op) > costs::DIVISION);
    if exprs.any(|(expr, _)| is_long(expr)) { FUNCTION_REGISTERS } else { 0 }
}

/// The offsets, guards and data of a thread that copies this many vectors in each iteration.
fn copy_registers(operand: &Operand, vectors: u32, context: &Context) -> u32 {
    let has_wide_offsets = context.buffer(operand.buffer).elements().range().1 > i32::MAX.into();
    let (once, each) = match (has_wide_offsets, !operand.guards.is_empty()) {
        (false, false) => (0, 2),
        (false, true) => (4, 2),
        (true, false) => (0, 3),
        // Each vector is in a line of its own, which has its own bounds.
        (true, true) if operand.is_k_major => (12, 8),
        (true, true) => (12, 4),
    };
    once + each * vectors
}
