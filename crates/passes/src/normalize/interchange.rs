//! Loop interchange, so that a reduction walks its largest operand in the order of memory.
//!
//! ```text
//! for c, r { s[c] = reduce_sum(x[r, c]) }      for r, c { s[c] = reduce_sum(x[r, c]) }
//! ```

use std::cmp::Reverse;

use gradfuse_ir::{Dim, Index};

use super::update_matmuls;
use crate::loop_ir::{Access, Context, LoopProgram, Nest, Sink};
use crate::target::MachineModel;

pub(crate) fn interchange(program: &mut LoopProgram, machine: &MachineModel) {
    program.update_nests(|nest, context| {
        let Some(offset) = largest_operand(nest, context) else { return };
        let Some(position) = contiguous_loop(&offset, &nest.loops, context) else { return };
        let innermost = nest.loops.remove(position);
        // A few rows that each read all of it take turns on each of its runs.
        if nest.targets().all(|to| !to.index_ids().contains(&innermost.id)) {
            let is_few = |it: &Index| it.extent.range().1 <= machine.matmul.few_rows.into();
            nest.loops.sort_by_key(|it| is_few(it) && !offset.depends_on(it));
        }
        nest.loops.push(innermost);
    });
    update_matmuls(program, |matmul, context| {
        let offset = context.offset(&matmul.lhs);
        let stride = |index: &Index| offset.stride_along(index).map(|it| context.hint(&it) as i64);
        matmul.k.sort_by_cached_key(|index| stride(index).map(Reverse));
    });
}

/// The offset of the largest buffer that a reduction reads.
fn largest_operand(nest: &Nest, context: &Context) -> Option<Dim> {
    let Sink::Reduce { .. } = nest.stmts[0].sink else { return None };
    let size = |access: &&Access| context.hint(&context.buffer(access.buffer).elements()) as i64;
    Some(context.offset(nest.loads().max_by_key(size)?))
}

fn contiguous_loop(offset: &Dim, loops: &[Index], context: &Context) -> Option<usize> {
    // A window's taps and its positions both do.
    let walks = |&at: &usize| offset.stride_along(&loops[at]).is_some_and(|stride| stride.is(1));
    (0..loops.len()).filter(walks).max_by_key(|&at| context.hint(&loops[at].extent) as i64)
}
