//! Operand packing: a 16-bit operand of a GEMM that could only be loaded a few bytes at a time is
//! first copied with another axis last. For a weight, the copy becomes part of the setup.
//!
//! ```text
//! .. x[n, c, h + i, w + j] * ..      for n, h, w, c { packed[n, h, w, c] = x[n, c, h, w] }
//!                                    .. packed[n, h + i, w + j, c] * ..
//! ```

use std::cmp::Reverse;
use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{DType, Dim, Index};
use itertools::{Itertools, chain, iproduct};

use super::{mma_atom, operand};
use crate::gpu::alignment::is_multiple;
use crate::loop_ir::{
    Access, Context, Item, LoopProgram, Matmul, Role, Sink, Stmt, points_of, row_major_offset,
};
use crate::target::Gpu;
use crate::target::gpu::MAX_LANES;

/// A copy pays if the GEMM loads each element at least this often.
const LEAST_LOADS: f64 = 2.0;

/// With this many terms, as in a filter's gradient, wide loads matter more than coalesced stores.
const LONG_SUM: f64 = 512.0;

/// For each operand, the axis of its buffer that is to be last, if it is copied.
type Packing = [Option<usize>; 2];

/// It must run before loops are collapsed, while each position stays inside its own axis.
pub(crate) fn pack_halves(program: &mut LoopProgram, gpu: &Gpu) {
    // A convolution and its gradients share their copies.
    let mut copies: HashMap<(BufferId, usize), BufferId> = HashMap::new();
    program.rewrite_items(|items, context| {
        let mut all = Vec::new();
        for mut item in items {
            if let Item::Matmul(matmul) = &mut item {
                let packing = choose(matmul, context, gpu);
                reorder_lines(matmul, packing);
                let provenance =
                    matmul.provenance.renamed(&format!("pack {}", matmul.provenance.name));
                for (access, axis) in [&mut matmul.lhs, &mut matmul.rhs].into_iter().zip(packing) {
                    let (source, Some(axis)) = (access.buffer, axis) else { continue };
                    access.index[axis..].rotate_left(1);
                    access.buffer = *copies.entry((source, axis)).or_insert_with(|| {
                        let (loops, [from, to]) = copy(source, axis, context);
                        let buffer = to.buffer;
                        let stmt = Stmt::copy(from, Sink::Store(to), &provenance, context);
                        all.push(Item::single(loops, stmt));
                        buffer
                    });
                }
            }
            all.push(item);
        }
        all
    });
}

/// The widest loads, with the fewest copies.
fn choose(matmul: &Matmul, context: &mut Context, gpu: &Gpu) -> Packing {
    if !matches!(mma_atom::tensor_core_dtype(matmul, context, gpu), Some(DType::F16 | DType::BF16))
    {
        return [None; 2];
    }
    let [left, right] = [0, 1].map(|side| {
        chain([None], axes_worth_a_copy(matmul, side, context, gpu).map(Some)).collect_vec()
    });
    let merit = |packing: &Packing| {
        let operands = operand::choose_both(&flattened(matmul, *packing, context), context);
        let lanes: u32 = operands.iter().map(|operand| operand.lanes).sum();
        (lanes, Reverse(packing.iter().flatten().count()))
    };
    iproduct!(left, right).map(Packing::from).max_by_key(merit).unwrap_or_default()
}

/// Those that are whole vectors, and that one loop of the GEMM runs along.
fn axes_worth_a_copy(
    matmul: &Matmul,
    side: usize,
    context: &Context,
    gpu: &Gpu,
) -> impl Iterator<Item = usize> {
    let (access, other_lines) = [(&matmul.lhs, &matmul.n), (&matmul.rhs, &matmul.m)][side];
    let (buffer, other_lines) =
        (context.buffer(access.buffer), context.hint(&points_of(other_lines)));
    let tiles = (other_lines / f64::from(gpu.gemm_sides[0])).ceil();
    let loads = context.hint(&matmul.points()) / other_lines * tiles;
    let pays = matches!(buffer.role, Role::Constant(_))
        || loads >= LEAST_LOADS * context.hint(&buffer.elements());
    let is_long = context.hint(&points_of(&matmul.k)) >= LONG_SUM;
    let columns = matmul.n.iter().filter(|&it| is_long || it == matmul.vector_loop());
    let loops = chain!(&matmul.m, columns, &matmul.k).map(Dim::from).collect_vec();
    access.index.iter().zip(&buffer.shape).positions(move |(position, length)| {
        pays && is_multiple(length, MAX_LANES) && loops.contains(position)
    })
}

/// The matmul as its schedule would see it.
fn flattened(matmul: &Matmul, packing: Packing, context: &Context) -> Matmul {
    let mut matmul = matmul.clone();
    reorder_lines(&mut matmul, packing);
    for (access, axis) in [&mut matmul.lhs, &mut matmul.rhs].into_iter().zip(packing) {
        let mut shape = context.buffer(access.buffer).shape.clone();
        if let Some(axis) = axis {
            shape[axis..].rotate_left(1);
            access.index[axis..].rotate_left(1);
        }
        access.index = vec![row_major_offset(&access.index, &shape)];
    }
    matmul
}

/// Loads across K follow the last loop of M or of N.
fn reorder_lines(matmul: &mut Matmul, packing: Packing) {
    let sides = [(&matmul.lhs, &mut matmul.m), (&matmul.rhs, &mut matmul.n)];
    for ((access, lines), axis) in sides.into_iter().zip(packing) {
        lines.sort_by_key(|index| axis.is_some_and(|axis| Dim::from(index) == access.index[axis]));
    }
}

/// The loops of the copy, its source, and its target in a new buffer.
fn copy(source: BufferId, axis: usize, context: &mut Context) -> (Vec<Index>, [Access; 2]) {
    let mut buffer = context.buffer(source).clone();
    buffer.shape[axis..].rotate_left(1);
    let (loops, mut position) = context.loops_over(&buffer.shape);
    let to = Access::new(
        context.add_buffer(buffer.dtype, buffer.shape, Role::Temporary),
        position.clone(),
    );
    position[axis..].rotate_right(1);
    (loops, [Access::new(source, position), to])
}
