//! Loop interchange, so that the setup reads a weight in the order in which it lies in its file.

use std::cmp::Reverse;

use gradfuse_ir::Index;

use crate::loop_ir::{Access, Context, Item, LoopProgram, Nest, Sink};
use crate::target::MachineModel;

pub(crate) fn follow_sources(setup: &mut LoopProgram, _: &MachineModel) {
    for item in setup.kernels.iter_mut().flat_map(|kernel| &mut kernel.body) {
        if let Item::Nest(nest) = item {
            follow_source(nest, &setup.context);
        }
    }
}

/// Orders a copy's outer loops as its largest operand lies in memory.
fn follow_source(nest: &mut Nest, context: &Context) {
    let Sink::Store(_) = nest.stmts[0].sink else { return };
    let size = |load: &&Access| context.buffer(load.buffer).elements().as_constant();
    let Some(offset) = nest.loads().max_by_key(size).map(|it| context.offset(it)) else { return };
    let stride = |index: &Index| offset.stride_along(index)?.as_constant().map(i64::abs);
    if let Some((_, outer)) = nest.loops.split_last_mut()
        && outer.iter().all(|index| stride(index).is_some() && !index.extent.has_indices())
    {
        outer.sort_by_key(|index| Reverse(stride(index)));
    }
}
