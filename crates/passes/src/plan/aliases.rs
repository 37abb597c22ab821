//! Finds which of the declared aliases are safe: the outputs that can overwrite their input, as an
//! optimizer's new weights do the old ones.
//!
//! One statement must store the output from the same element of the input, and be the input's only
//! reader in its kernel and in later ones. The store then depends on every load that is left, so no
//! compiler can reorder them, even one that takes the two buffers to be apart.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::plan::BufferId;
use itertools::Itertools;

use crate::loop_ir::{Item, LoopProgram, Role, Sink};
use crate::target::MachineModel;

pub(crate) fn alias_outputs(program: &mut LoopProgram, _: &MachineModel) {
    let LoopProgram { kernels, context, aliases, .. } = program;
    let declared: HashSet<_> = aliases.iter().collect();
    // For each buffer, the last kernel that reads it and how often, and how often it is written.
    let mut reads: HashMap<BufferId, (usize, usize)> = HashMap::new();
    let mut writes: HashMap<BufferId, usize> = HashMap::new();
    for (now, kernel) in kernels.iter().enumerate() {
        for ((buffer, is_write), count) in kernel.accesses().counts_by(|(it, w)| (it.buffer, w)) {
            match is_write {
                true => *writes.entry(buffer).or_default() += count,
                false => _ = reads.insert(buffer, (now, count)),
            }
        }
    }
    // A later turn may read what an earlier one would have overwritten.
    for (now, kernel) in kernels.iter_mut().enumerate().filter(|(_, it)| it.turns.is_none()) {
        for stmt in kernel.body.iter().filter_map(Item::nest).flat_map(|nest| &nest.stmts) {
            let Sink::Store(to) = &stmt.sink else { continue };
            let (output, 1) = (context.buffer(to.buffer), writes[&to.buffer]) else { continue };
            let at_same_element = stmt.exprs.loads().filter(|load| load.index == to.index);
            for (buffer, count) in at_same_element.counts_by(|it| it.buffer).into_iter().sorted() {
                let input = context.buffer(buffer);
                if let (&Role::Input(old), &Role::Output(new)) = (&input.role, &output.role)
                    && declared.contains(&(old, new))
                    && (input.dtype, input.elements()) == (output.dtype, output.elements())
                    && reads[&buffer] == (now, count)
                {
                    kernel.in_place.push((buffer, to.buffer));
                }
            }
        }
    }
}
