//! Passes that change the shapes of buffers.

use std::collections::{BTreeMap, HashMap};

use gradfuse_ir::Index;
use gradfuse_ir::plan::BufferId;

use crate::loop_ir::{Access, Context, Footprint, LoopKernel, LoopProgram, Role};
use crate::target::MachineModel;

/// For each kernel, the temporaries and the scratch that nothing but its body touches.
pub(crate) fn private_buffers(program: &LoopProgram) -> Vec<Vec<BufferId>> {
    let mut owners = BTreeMap::new();
    for (number, kernel) in program.kernels.iter().enumerate() {
        for buffer in Footprint::of(&kernel.body).buffers() {
            let owner = owners.entry(buffer).or_insert(Some(number));
            *owner = owner.filter(|&owner| owner == number);
        }
        owners.extend(Footprint::of(&kernel.prologue).buffers().map(|buffer| (buffer, None)));
    }
    let mut private = vec![Vec::new(); program.kernels.len()];
    for (buffer, owner) in owners {
        let role = &program.context.buffer(buffer).role;
        if let (Some(owner), Role::Temporary | Role::Scratch) = (owner, role) {
            private[owner].push(buffer);
        }
    }
    private
}

/// Array contraction: a kernel's private buffers become scratch, with room for one row.
///
/// ```text
/// parallel r { for c { t[r, c] = .. } }      parallel r { for c { t[0, c] = .. } }
/// ```
pub(crate) fn shrink_buffers(program: &mut LoopProgram, _: &MachineModel) {
    let private = private_buffers(program);
    for (kernel, private) in program.kernels.iter_mut().zip(private) {
        // A tile needs only part of a row, which scratch memory has no way to say.
        if !kernel.rows.is_empty() && kernel.partition().tile_count(&kernel.body[0]).is_none() {
            shrink(kernel, &private, &mut program.context);
        }
    }
}

fn shrink(kernel: &mut LoopKernel, private: &[BufferId], context: &mut Context) {
    let writes = kernel.accesses().filter(|(_, writes)| *writes);
    let writes: HashMap<BufferId, &Access> = writes.map(|(to, _)| (to.buffer, to)).collect();
    let mut dropped: HashMap<BufferId, Vec<(usize, Index)>> = HashMap::new();
    for (&id, write) in private.iter().filter_map(|id| Some((id, writes.get(id)?))) {
        let buffer = context.buffer_mut(id);
        buffer.role = Role::Scratch;
        for row in &kernel.rows {
            // Only the leading digit of an axis can go without a change to the others.
            if let Some((axis, stride)) = write.digit(row)
                && &stride * &row.extent == buffer.shape[axis]
            {
                buffer.shape[axis] = stride;
                dropped.entry(id).or_default().push((axis, row.clone()));
            }
        }
    }
    kernel.update_accesses(|access| {
        for (axis, row) in dropped.get(&access.buffer).into_iter().flatten() {
            access.index[*axis] = access.index[*axis].with_index(row, &0.into());
        }
    });
}

/// Gives every buffer one axis, so that loops can collapse across the axes that it had.
pub(crate) fn flatten(program: &mut LoopProgram, _: &MachineModel) {
    for kernel in &mut program.kernels {
        kernel.update_accesses(|access| access.index = vec![program.context.offset(access)]);
    }
    for buffer in &mut program.context.buffers {
        buffer.shape = vec![buffer.elements()];
    }
}
