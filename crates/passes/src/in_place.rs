//! Finds the outputs that can overwrite an input, as an optimizer's new weights do the old ones.
//!
//! One stage must store the output from the same element of the input, and be the input's only
//! reader in its kernel and in later ones. The store then depends on every load that is left, so no
//! compiler can reorder them, even one that takes the two buffers to be apart.

use std::collections::HashMap;

use gradfuse_ir::Signature;
use gradfuse_ir::plan::BufferId;
use itertools::{Itertools, chain};

use crate::fuse::{Fused, Item};
use crate::loops::{Access, Context, Role, Sink, Stage};

/// Gives the positions of each such input and its output. A GPU then reads the input through a
/// slower path, so only pairs that a state can have count: the output's name ends in the input's.
pub(crate) fn allow_in_place(
    kernels: &mut [Fused],
    context: &Context,
    signature: &Signature,
) -> Vec<(usize, usize)> {
    // For each buffer, the last kernel that reads it and how often, and how often it is written.
    let mut reads: HashMap<BufferId, (usize, usize)> = HashMap::new();
    let mut writes: HashMap<BufferId, usize> = HashMap::new();
    for (now, kernel) in kernels.iter().enumerate() {
        let of_product = kernel.product.iter().flat_map(|product| product.accesses());
        let all = chain!(of_product, accesses(&kernel.prologue), accesses(&kernel.body));
        for (&(buffer, is_write), &count) in &all.map(|(it, writes)| (it.buffer, writes)).counts() {
            match is_write {
                true => *writes.entry(buffer).or_default() += count,
                false => _ = reads.insert(buffer, (now, count)),
            }
        }
    }
    let mut pairs = Vec::new();
    for (now, kernel) in kernels.iter_mut().enumerate() {
        for stage in kernel.body.iter().filter_map(Item::nest).flat_map(|nest| &nest.stages) {
            let Sink::Store(to) = &stage.sink else { continue };
            let (output, 1) = (context.buffer(to.buffer), writes[&to.buffer]) else { continue };
            for (buffer, count) in loads_at(stage, to) {
                let input = context.buffer(buffer);
                if let (&Role::Input(from), &Role::Output(to)) = (&input.role, &output.role)
                    && (input.dtype, input.elements()) == (output.dtype, output.elements())
                    && reads[&buffer] == (now, count)
                    && signature.outputs[to].0.ends_with(&signature.inputs[from].0)
                {
                    kernel.overwritten.push(buffer);
                    pairs.push((from, to));
                }
            }
        }
    }
    pairs.sort_unstable();
    pairs
}

/// How often the stage loads the element of each buffer that has the position of `target`.
fn loads_at(stage: &Stage, target: &Access) -> HashMap<BufferId, usize> {
    stage.formula.loads().filter(|load| load.index == target.index).map(|it| it.buffer).counts()
}

/// Each with whether it writes.
fn accesses(items: &[Item]) -> Vec<(&Access, bool)> {
    let mut all = Vec::new();
    for item in items {
        match item {
            Item::Nest(nest) => all.extend(nest.stages.iter().flat_map(Stage::accesses)),
            Item::Sequence { header, items, .. } => {
                all.extend(header.loads().map(|load| (load, false)).chain(accesses(items)));
            }
        }
    }
    all
}
