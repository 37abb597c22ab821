//! Loop interchange, so that a reduction walks its largest operand in the order of memory.
//!
//! ```text
//! for c, r { s[c] = reduce_sum(x[r, c]) }      for r, c { s[c] = reduce_sum(x[r, c]) }
//! ```

use std::cmp::Reverse;

use gradfuse_ir::Index;

use super::update_matmuls;
use crate::loop_ir::{Access, Context, LoopProgram, Nest, Sink};
use crate::target::MachineModel;

pub(crate) fn interchange(program: &mut LoopProgram, _: &MachineModel) {
    program.update_nests(|nest, context| {
        if let Some(position) = contiguous_loop(nest, context) {
            nest.loops[position..].rotate_left(1);
        }
    });
    update_matmuls(program, |matmul, context| {
        let offset = context.offset(&matmul.lhs);
        let stride = |index: &Index| offset.stride_along(index).map(|it| context.hint(&it) as i64);
        matmul.k.sort_by_cached_key(|index| stride(index).map(Reverse));
    });
}

fn contiguous_loop(nest: &Nest, context: &Context) -> Option<usize> {
    let Sink::Reduce { .. } = nest.stmts[0].sink else { return None };
    let size = |access: &&Access| context.hint(&context.buffer(access.buffer).elements()) as i64;
    let (offset, loops) = (context.offset(nest.loads().max_by_key(size)?), &nest.loops);
    // A window's taps and its positions both do.
    let walks = |&at: &usize| offset.stride_along(&loops[at]).is_some_and(|stride| stride.is(1));
    (0..loops.len()).filter(walks).max_by_key(|&at| context.hint(&loops[at].extent) as i64)
}
