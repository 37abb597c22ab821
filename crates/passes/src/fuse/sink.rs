//! Code sinking. A kernel that reads no other, such as the packing of a weight in training, waits
//! until its first reader is due. Its results then take memory briefly, and are still in cache.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::loop_ir::{Footprint, LoopProgram};
use crate::target::MachineModel;

pub(crate) fn sink_kernels(program: &mut LoopProgram, _: &MachineModel) {
    let footprints = program.kernels.iter().map(|it| Footprint::of(&it.body)).collect_vec();
    let writes = footprints.iter().enumerate().flat_map(|(kernel, footprint)| {
        footprint.writes.iter().map(move |&buffer| (buffer, kernel))
    });
    let writers = writes.into_group_map();
    let producers = |kernel: usize| {
        let all = footprints[kernel].reads.iter().filter_map(|buffer| writers.get(buffer));
        all.flatten().copied().filter(move |&producer| producer != kernel)
    };
    let mut due = BTreeMap::new();
    for kernel in 0..footprints.len() {
        for producer in producers(kernel) {
            due.entry(producer).or_insert(kernel);
        }
    }
    due.retain(|&kernel, _| producers(kernel).next().is_none());
    // None enters, leaves or passes a repeat.
    for (&kernel, due) in &mut due {
        let turns = |at: usize| &program.kernels[at].turns;
        *due = (kernel..*due).find(|&at| turns(at) != turns(kernel)).unwrap_or(*due);
    }
    let kernels = program.kernels.drain(..).enumerate();
    let sorted = kernels.sorted_by_key(|(position, _)| *due.get(position).unwrap_or(position));
    program.kernels.extend(sorted.map(|(_, kernel)| kernel));
}
