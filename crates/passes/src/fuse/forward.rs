//! Store-to-load forwarding. A private buffer that is only read where its element has just been
//! stored needs no memory.

use std::collections::HashSet;

use gradfuse_ir::plan::BufferId;

use super::private_buffers;
use crate::loop_ir::{Footprint, Item, LoopProgram, Role, Sink};
use crate::target::MachineModel;

pub(crate) fn forward_stores(program: &mut LoopProgram, _: &MachineModel) {
    for (kernel, private) in program.kernels.iter().zip(private_buffers(program)) {
        let mut needed = HashSet::new();
        find_needed(&kernel.body, &mut needed);
        for buffer in private.into_iter().filter(|buffer| !needed.contains(buffer)) {
            program.context.buffer_mut(buffer).role = Role::Forwarded;
        }
    }
}

fn find_needed(items: &[Item], needed: &mut HashSet<BufferId>) {
    for item in items {
        match item {
            Item::Nest(nest) => {
                let mut stored = Vec::new();
                for stmt in &nest.stmts {
                    let loaded = stmt.exprs.loads().filter(|read| !stored.contains(read));
                    needed.extend(loaded.map(|read| read.buffer));
                    match &stmt.sink {
                        Sink::Store(to) => stored.push(to),
                        other => needed.extend(other.target().map(|to| to.buffer)),
                    }
                }
            }
            Item::Serial(serial) => {
                needed.extend(serial.header.loads().map(|read| read.buffer));
                find_needed(&serial.body, needed);
            }
            Item::Matmul(_) => needed.extend(Footprint::of([item]).buffers()),
        }
    }
}
