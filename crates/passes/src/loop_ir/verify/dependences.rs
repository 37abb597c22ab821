//! The dependences that would forbid running a nest in vectors, or rows in parallel.

use gradfuse_ir::Index;
use gradfuse_ir::plan::BufferId;
use itertools::{Itertools, izip};

use super::{Verdict, require};
use crate::loop_ir::{
    Access, Context, Item, LoopKernel, Nest, Partition, Printer, Role, Sink, Stmt,
};

pub(super) fn check(kernel: &LoopKernel, context: &Context, names: &Printer) -> Verdict {
    kernel.items().try_for_each(|item| within_nests(item, &[], names))?;
    kernel.nests().into_iter().try_for_each(|nest| between_points(nest, context, names))?;
    if let Some(partition) = &kernel.partition {
        between_future_rows(kernel, partition, names)?;
    }
    between_rows(kernel, context, names)
}

fn within_nests(item: &Item, double_buffers: &[BufferId], names: &Printer) -> Verdict {
    match item {
        Item::Nest(nest) => between_stmts(&nest.stmts, double_buffers, names),
        Item::Matmul(matmul) => between_stmts(&matmul.epilogue, double_buffers, names),
        Item::Serial(serial) => {
            serial.body.iter().try_for_each(|it| within_nests(it, &serial.double_buffers, names))
        }
    }
}

/// Only a reduction may take several points to one element.
fn between_points(nest: &Nest, context: &Context, names: &Printer) -> Verdict {
    for stmt in &nest.stmts {
        let Sink::Store(to) = &stmt.sink else { continue };
        let is_own =
            context.buffer(to.buffer).role == Role::Forwarded || moves_with(to, &nest.loops);
        require!(is_own, "several points store one element of {}", names.buffer(to.buffer));
    }
    Ok(())
}

fn between_stmts(stmts: &[Stmt], double_buffers: &[BufferId], names: &Printer) -> Verdict {
    for (position, writer) in stmts.iter().enumerate() {
        let Some(to) = writer.sink.target() else { continue };
        if double_buffers.contains(&to.buffer) {
            continue;
        }
        for (later, reader) in stmts.iter().enumerate() {
            let is_ready = later > position && matches!(writer.sink, Sink::Store(_));
            let mut reads = reader.exprs.loads().filter(|read| read.buffer == to.buffer);
            require!(
                reads.all(|read| is_ready && read == to),
                "a nest writes {}, and reads an element of it that is not ready",
                names.buffer(to.buffer)
            );
        }
    }
    Ok(())
}

/// An item must write elements of its own in each row unless it is known to cross them, and must
/// read what another writes in the row that it is at itself.
fn between_future_rows(kernel: &LoopKernel, partition: &Partition, names: &Printer) -> Verdict {
    let body = &kernel.body;
    let accesses = body.iter().map(Item::accesses).collect_vec();
    let touches = accesses.iter().enumerate().flat_map(|(item, accesses)| {
        accesses.iter().map(move |&(access, writes)| (access.buffer, (item, access, writes)))
    });
    let touches = touches.into_group_map().into_iter().sorted_by_key(|it| it.0).collect_vec();
    for axis in &partition.axes {
        let loops = izip!(body, axis).filter_map(|(item, &at)| item.loops().get(at)).collect_vec();
        let is_axis = loops.len() == body.len() && loops.iter().map(|it| &it.extent).all_equal();
        require!(is_axis, "the loops of an axis of the rows differ");
        for (item, accesses) in accesses.iter().enumerate() {
            let shared = accesses.iter().find(|(to, writes)| {
                *writes && !to.index_ids().contains(&loops[item].id) && !is_tasks_own(to, kernel)
            });
            if let Some((to, _)) = shared.filter(|_| !partition.crossing.contains(&item)) {
                return Err(format!(
                    "several rows write one element of {}",
                    names.buffer(to.buffer)
                ));
            }
        }
        for (buffer, touches) in &touches {
            let is_read_apart = |writer| touches.iter().any(|&(item, _, w)| !w && item != writer);
            if touches.iter().any(|&(item, _, writes)| writes && is_read_apart(item)) {
                let digits = touches.iter().map(|&(item, access, _)| access.digit(loops[item]));
                let agree = matches!(digits.dedup().exactly_one(), Ok(Some(_)));
                require!(agree, "a row reads what another writes of {}", names.buffer(*buffer));
            }
        }
    }
    Ok(())
}

/// Each row, or else each task, must write elements of its own, and its readers must keep in step.
fn between_rows(kernel: &LoopKernel, context: &Context, names: &Printer) -> Verdict {
    let accesses = kernel.body.iter().flat_map(Item::accesses);
    let is_shared = |it: &Access| {
        let buffer = context.buffer(it.buffer);
        !matches!(buffer.role, Role::Scratch | Role::Forwarded) && !buffer.elements().is(0)
    };
    let accesses = accesses.filter(|(access, _)| is_shared(access)).collect_vec();
    for &(to, _) in accesses.iter().filter(|(_, writes)| *writes) {
        let name = || names.buffer(to.buffer);
        let is_apart = is_tasks_own(to, kernel) || moves_with(to, &kernel.rows);
        require!(is_apart, "several rows write one element of {}", name());
        for &(read, _) in accesses.iter().filter(|(it, writes)| !writes && it.buffer == to.buffer) {
            let is_own = kernel.rows.iter().all(|row| keeps_step(to, read, row));
            require!(is_own, "a row reads what another writes of {}", name());
        }
    }
    Ok(())
}

/// A flat position mixes the row's digit with the other axes' uses of the row, so it tells nothing.
fn keeps_step(to: &Access, read: &Access, row: &Index) -> bool {
    let Some((axis, stride)) = to.digit(row).filter(|_| to.index.len() > 1) else { return true };
    read.index[axis].stride_along(row).is_none_or(|own| own == stride)
}

fn moves_with(access: &Access, loops: &[Index]) -> bool {
    let ids = access.index_ids();
    // An empty tensor's strides may be 0, but no point ever uses them.
    loops.iter().any(|index| index.extent.is(0))
        || loops.iter().all(|index| index.extent.range().1 <= 1 || ids.contains(&index.id))
}

fn is_tasks_own(to: &Access, kernel: &LoopKernel) -> bool {
    let task = kernel.tasks.as_ref().map(|tasks| &tasks.index);
    task.is_some_and(|task| to.index_ids().contains(&task.id) || task.extent.is(1))
}
