//! Strip mining of a kernel's rows, with loop distribution, so that a nest has several rows to tile
//! or to jam. Each row of a block gets its own scratch.
//!
//! ```text
//! parallel r { for c { A }; for c { B } }      parallel R by 8 {
//!                                                for r < 8, c { A }; for r < 8, c { B }
//!                                              }
//! ```

use std::collections::BTreeMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{DType, Dim, Index};

use super::{jam, row_tiles};
use crate::loop_ir::{Context, Item, LoopKernel, LoopProgram, Nest, Role, for_each_nest, longest};
use crate::target::Host;

/// Rows are walked in runs along their last axis. An open length is cut into tiles, but most often
/// into one, and as that axis it would end a run at every row.
pub(crate) fn order_rows(program: &mut LoopProgram, _: &Host) {
    for kernel in &mut program.kernels {
        kernel.rows.sort_by_key(|axis| program.context.hint(&axis.extent) > 1.0);
    }
}

/// A kernel in which blocks pay gets an implicit index: the position of a block's last row.
pub(crate) fn block_rows(program: &mut LoopProgram, host: &Host) {
    for kernel in &mut program.kernels {
        let last = blocked(kernel, &mut program.context, host);
        kernel.implicit.extend(last);
    }
}

fn blocked(kernel: &mut LoopKernel, context: &mut Context, host: &Host) -> Option<Index> {
    let row = kernel.rows.last().filter(|_| !kernel.tasks().rows_each.is(1))?;
    let nests: Vec<_> = kernel.body.iter().map(Item::nest).collect::<Option<_>>()?;
    let scratch = scratch_of(&nests, context);
    let reread = nests.iter().skip(1).map(|nest| nest.loops.iter().map(longest).product::<Dim>());
    let elements = scratch.values().sum::<Dim>() + context.longest(reread);
    // What a block's nests pass on, or read again, should stay in the first-level cache.
    let cached = Dim::from(host.l1_bytes / 2 / DType::F32.size() as i64);
    let size = cached.floor_div(elements.greatest(1)).least(host.rows_at_once).greatest(1);
    let gains = |nest: &&Nest| {
        let jams = || size.range().1 == host.rows_at_once.into() && jam::shares_indices(nest, row);
        nest.loops.len() == 1 && (jams() || row_tiles::along(row, nest, context, host).is_some())
    };
    let is_ragged = nests.iter().flat_map(|nest| &nest.loops).any(|it| it.extent.depends_on(row));
    if size.is(1) || is_ragged || !nests.iter().any(gains) {
        return None;
    }

    let last = context.index(size.clone());
    let within = context.index(Dim::from(&last) + 1);
    for_each_nest(&mut kernel.body, &mut |nest| run_on_block(nest, row, &within, &scratch));
    for (id, elements) in scratch {
        context.buffer_mut(id).shape = vec![elements * &size];
    }
    Some(last)
}

/// The scratch buffers that a row writes, with their lengths.
fn scratch_of(nests: &[&Nest], context: &Context) -> BTreeMap<BufferId, Dim> {
    let targets = nests.iter().flat_map(|nest| nest.targets());
    let scratch = targets.filter(|to| context.buffer(to.buffer).role == Role::Scratch);
    scratch.map(|to| (to.buffer, context.buffer(to.buffer).elements())).collect()
}

fn run_on_block(nest: &mut Nest, row: &Index, within: &Index, scratch: &BTreeMap<BufferId, Dim>) {
    nest.substitute(&[(row.clone(), Dim::from(row) + within)]);
    for access in nest.stmts.iter_mut().flat_map(|stmt| stmt.accesses_mut()) {
        if let Some(elements) = scratch.get(&access.buffer) {
            access.index = vec![access.flat() + Dim::from(within) * elements];
        }
    }
    nest.loops.insert(0, within.clone());
}
