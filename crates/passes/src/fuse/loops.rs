//! Loop fusion and loop collapsing within a row.
//!
//! ```text
//! for h, w { t[W * h + w] = exp(x[W * h + w]) }      for i < H * W {
//! for h, w { s[0] = reduce_sum(t[W * h + w]) }         t[i] = exp(x[i]); s[0] = reduce_sum(t[i])
//!                                                    }
//! ```

use std::collections::HashMap;

use gradfuse_ir::Dim;
use gradfuse_ir::plan::BufferId;
use itertools::{Itertools, chain};

use crate::loop_ir::{Footprint, Item, LoopKernel, LoopProgram, Nest, Sink, Stmt};
use crate::target::MachineModel;

/// Orders the statements of each kernel into as few nests as their dependences allow.
pub(crate) fn fuse_loops(program: &mut LoopProgram, machine: &MachineModel) {
    for items in program.kernels.iter_mut().flat_map(LoopKernel::parts_mut) {
        fuse(items, &[], machine.fusion.max_reductions);
    }
}

fn fuse(items: &mut Vec<Item>, double_buffers: &[BufferId], max_reductions: usize) {
    let reduces = |stmt: &&Stmt| stmt.sink.combiner().is_some();
    // The last item that writes each buffer.
    let mut written_by: HashMap<BufferId, usize> = HashMap::new();
    for mut item in std::mem::take(items) {
        let footprint = Footprint::of([&item]);
        let is_ordered = |buffer: &BufferId| !double_buffers.contains(buffer);
        let producers = footprint.buffers().filter(is_ordered).filter_map(|it| written_by.get(&it));
        let first = producers.max().copied().unwrap_or(0);

        let joined = items.iter_mut().enumerate().skip(first).find_map(|(position, earlier)| {
            let Item::Nest(nest) = earlier else { return None };
            if chain(&nest.stmts, item.stmt()).filter(reduces).count() > max_reductions {
                return None;
            }
            nest.stmts.push(renamed_for(nest, &item, double_buffers)?);
            Some(position)
        });
        let position = joined.unwrap_or_else(|| {
            if let Item::Serial(serial) = &mut item {
                fuse(&mut serial.body, &serial.double_buffers, max_reductions);
            }
            items.push(item);
            items.len() - 1
        });
        written_by.extend(footprint.writes.into_iter().filter(is_ordered).map(|it| (it, position)));
    }
}

/// The item's statement in terms of the nest's loops, if it can run there.
fn renamed_for(nest: &Nest, item: &Item, double_buffers: &[BufferId]) -> Option<Stmt> {
    // Scatters and checks are scalar code, which would cost the other statements their vectors.
    let kind = |stmt: &Stmt| match stmt.sink {
        Sink::Scatter { .. } => None,
        Sink::Check { .. } => Some(true),
        Sink::Store(_) | Sink::Reduce { .. } => Some(false),
    };
    let (stmt, loops) = (item.stmt()?, item.loops());
    let same_extents = loops.iter().map(|it| &it.extent).eq(nest.loops.iter().map(|it| &it.extent));
    if !same_extents || kind(stmt).is_none() || kind(stmt) != kind(&nest.stmts[0]) {
        return None;
    }
    let mut stmt = stmt.clone();
    stmt.substitute(&loops.iter().cloned().zip(nest.loops.iter().map(Dim::from)).collect_vec());

    let targets = nest.stmts.iter().filter_map(|it| Some((it.sink.target()?, &it.sink)));
    let mut targets = targets.filter(|(to, _)| !double_buffers.contains(&to.buffer));
    let is_ordered = targets.all(|(to, sink)| {
        let mut reads = stmt.exprs.loads().filter(|read| read.buffer == to.buffer);
        stmt.sink.target().is_none_or(|own| own.buffer != to.buffer)
            && reads.all(|read| read == to && matches!(sink, Sink::Store(_)))
    });
    is_ordered.then_some(stmt)
}

/// Runs neighbouring loops as one wherever every statement allows it.
pub(crate) fn collapse_loops(program: &mut LoopProgram, _: &MachineModel) {
    program.update_nests(|nest, context| {
        for position in (1..nest.loops.len()).rev() {
            let (outer, inner) = (nest.loops[position - 1].clone(), nest.loops[position].clone());
            if nest.stmts.iter().all(|stmt| stmt.can_collapse(&outer, &inner, context)) {
                let joined = context.index(&outer.extent * &inner.extent);
                nest.substitute(&[(outer, 0.into()), (inner, Dim::from(&joined))]);
                nest.loops.splice(position - 1..=position, [joined]);
            }
        }
    });
}
