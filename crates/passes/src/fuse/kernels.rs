//! Kernel fusion: merges kernels, greedily, wherever the cost model says that it pays.

use std::collections::{BTreeMap, BTreeSet};

use gradfuse_ir::plan::BufferId;
use itertools::Itertools;

use super::summary::{DimIds, Summary};
use crate::loop_ir::{Item, LoopKernel, LoopProgram};
use crate::target::{FusionModel, MachineModel};

/// Kernels further apart than this are not tried together, which keeps fusion linear in time.
const REACH: usize = 256;

/// How many of the kernels that follow one are tried with it although they share nothing.
const NEIGHBOURS: usize = 8;

/// A merged kernel may reduce across its rows.
pub(crate) fn fuse_kernels(program: &mut LoopProgram, machine: &MachineModel) {
    Search::run(program, &machine.fusion, true, Search::merge);
}

/// The kernels that combine partial results are new, and may join what follows them.
pub(crate) fn fuse_combiners(program: &mut LoopProgram, machine: &MachineModel) {
    Search::run(program, &machine.fusion, false, Search::merge);
}

/// Finds the rows of each kernel and merges none, so that those which are alike share their code.
pub(crate) fn partition_apart(program: &mut LoopProgram, machine: &MachineModel) {
    Search::run(program, &machine.fusion, true, |_| ());
}

pub(crate) fn partition_combiners_apart(program: &mut LoopProgram, machine: &MachineModel) {
    Search::run(program, &machine.fusion, false, |_| ());
}

/// A kernel whose body is taken out, and stands as numbers of items.
struct Candidate {
    kernel: LoopKernel,
    /// In an order in which they can run.
    items: Vec<usize>,
}

struct Search<'m> {
    model: &'m FusionModel,
    may_cross: bool,
    summaries: Vec<Summary>,
    readers: BTreeMap<BufferId, Vec<usize>>,
    /// For each item, those that it reads from.
    producers: Vec<Vec<usize>>,
    /// The kernels in an order in which they can run, with gaps where some have merged.
    slots: Vec<Option<Candidate>>,
    slot_of: Vec<usize>,
}

impl<'m> Search<'m> {
    fn run(
        program: &mut LoopProgram,
        model: &'m FusionModel,
        may_cross: bool,
        search: impl FnOnce(&mut Self),
    ) {
        // Ties go by these numbers, and kernels that have been through a search come first.
        let mut kernels = program.kernels.drain(..).enumerate().collect_vec();
        kernels.sort_by_key(|(_, kernel)| kernel.partition.is_none());
        let (mut items, mut candidates): (Vec<Item>, Vec<_>) = Default::default();
        let (mut ids, mut summaries) = (DimIds::default(), Vec::new());
        for (slot, mut kernel) in kernels {
            let (first, turns) = (items.len(), kernel.turns.as_deref());
            let summary = |item| Summary::new(item, turns, &program.context, &mut ids);
            summaries.extend(kernel.body.iter().map(summary));
            items.append(&mut kernel.body);
            candidates.push((slot, Candidate { kernel, items: (first..items.len()).collect() }));
        }
        let mut this = Self::new(model, may_cross, summaries, candidates.len());
        for (slot, candidate) in candidates {
            let candidate = match candidate.kernel.partition {
                Some(_) => candidate,
                None => this
                    .candidate(candidate.items, &candidate.kernel)
                    .expect("an item can run by itself"),
            };
            this.place(slot, candidate);
        }
        search(&mut this);

        let mut items = items.into_iter().map(Some).collect_vec();
        program.kernels.extend(this.slots.into_iter().flatten().map(|candidate| LoopKernel {
            body: candidate.items.into_iter().filter_map(|item| items[item].take()).collect(),
            ..candidate.kernel
        }));
    }

    fn new(model: &'m FusionModel, may_cross: bool, summaries: Vec<Summary>, slots: usize) -> Self {
        let touching = |writes: bool| {
            let mut items: BTreeMap<BufferId, Vec<usize>> = BTreeMap::new();
            for (item, summary) in summaries.iter().enumerate() {
                let buffers = summary.touches.iter().filter(|touch| touch.writes == writes);
                for buffer in buffers.map(|touch| touch.buffer).unique() {
                    items.entry(buffer).or_default().push(item);
                }
            }
            items
        };
        let (readers, writers) = (touching(false), touching(true));
        let mut producers = vec![Vec::new(); summaries.len()];
        for (buffer, writers) in &writers {
            for &reader in readers.get(buffer).into_iter().flatten() {
                producers[reader].extend(writers.iter().filter(|&&writer| writer != reader));
            }
        }
        let (slots, slot_of) = ((0..slots).map(|_| None).collect(), vec![0; summaries.len()]);
        Self { model, may_cross, summaries, readers, producers, slots, slot_of }
    }

    fn merge(&mut self) {
        let pairs = self.related_pairs();
        let mut refused = BTreeSet::new();
        loop {
            let mut changed = false;
            for &(a, b) in &pairs {
                changed |= self.try_merge(self.slot_of[a], self.slot_of[b], &mut refused);
            }
            if !changed {
                break;
            }
        }
        // What is left to save is launches.
        let brief = self.slots.iter().flatten().filter(|it| self.model.is_brief(it.cost()));
        let leaders = brief.map(|candidate| candidate.items[0]).collect_vec();
        for (position, &a) in leaders.iter().enumerate() {
            for &b in leaders[position + 1..].iter().take(NEIGHBOURS) {
                self.try_merge(self.slot_of[a], self.slot_of[b], &mut refused);
            }
        }
    }

    fn place(&mut self, slot: usize, candidate: Candidate) {
        candidate.items.iter().for_each(|&item| self.slot_of[item] = slot);
        self.slots[slot] = Some(candidate);
    }

    /// It is repeated as `like` is.
    fn candidate(&self, items: Vec<usize>, like: &LoopKernel) -> Option<Candidate> {
        let summaries = items.iter().map(|&item| &self.summaries[item]).collect_vec();
        let escapes = |buffer| {
            let mut readers = self.readers.get(&buffer).into_iter().flatten();
            readers.any(|item| !items.contains(item))
        };
        let partition = Some(self.model.best_partition(&summaries, self.may_cross, escapes)?);
        let kernel = LoopKernel { partition, turns: like.turns.clone(), ..LoopKernel::default() };
        Some(Candidate { kernel, items })
    }

    /// Items that touch one buffer, those with the most bytes in common first.
    fn related_pairs(&self) -> Vec<(usize, usize)> {
        let mut touching: BTreeMap<BufferId, Vec<(usize, f64)>> = BTreeMap::new();
        for (item, summary) in self.summaries.iter().enumerate() {
            for touch in summary.touches.iter().unique_by(|touch| touch.buffer) {
                touching.entry(touch.buffer).or_default().push((item, touch.bytes));
            }
        }
        let pairs = touching.values().flat_map(|items| {
            let next_ones = move |at: usize| {
                items[at + 1..].iter().take(NEIGHBOURS).map(move |b| (items[at], *b))
            };
            (0..items.len()).flat_map(next_ones)
        });
        let ranked = pairs.sorted_by_key(|(a, b)| (-(a.1.min(b.1) as i64), b.0, b.0 - a.0));
        ranked.map(|(a, b)| (a.0, b.0)).unique().collect()
    }

    /// Merges two kernels, and all on a path between them, if that lowers the cost. One that has
    /// its tasks can no longer change, since partial results depend on those.
    fn try_merge(&mut self, a: usize, b: usize, refused: &mut BTreeSet<Vec<usize>>) -> bool {
        let (first, last) = (a.min(b), a.max(b));
        let window = (first..=last).filter(|&slot| self.slots[slot].is_some());
        let window = window.take(REACH + 1).collect_vec();
        let mut kernels = window.iter().flat_map(|&slot| &self.slots[slot]).map(|it| &it.kernel);
        let like = kernels.next().expect("the window begins with a kernel");
        if first == last || window.len() > REACH || kernels.any(|it| it.turns != like.turns) {
            return false;
        }
        let (mut after_first, mut before_last) = (BTreeSet::from([first]), BTreeSet::from([last]));
        for &slot in &window {
            if self.producer_slots(slot).any(|producer| after_first.contains(&producer)) {
                after_first.insert(slot);
            }
        }
        for slot in window.iter().rev() {
            if before_last.contains(slot) {
                before_last.extend(self.producer_slots(*slot));
            }
        }
        let is_member = |slot: &usize| {
            [first, last].contains(slot)
                || (after_first.contains(slot) && before_last.contains(slot))
        };
        let members = window.iter().filter(|slot| is_member(slot));
        let members = members.filter_map(|&slot| self.slots[slot].as_ref());
        let items = members.clone().flat_map(|member| &member.items).copied().collect_vec();
        if members.clone().any(|it| it.kernel.tasks.is_some()) || !refused.insert(items.clone()) {
            return false;
        }
        let apart: f64 = members.map(Candidate::cost).sum();
        let Some(merged) = self.candidate(items, like).filter(|merged| merged.cost() < apart)
        else {
            return false;
        };

        let (mut earlier, mut later) = (Vec::new(), Vec::new());
        for slot in &window {
            let bystander = self.slots[*slot].take().filter(|_| !is_member(slot));
            if after_first.contains(slot) { &mut later } else { &mut earlier }.extend(bystander);
        }
        let reordered = earlier.into_iter().chain([merged]).chain(later);
        window.into_iter().zip(reordered).for_each(|(slot, kernel)| self.place(slot, kernel));
        true
    }

    fn producer_slots(&self, slot: usize) -> impl Iterator<Item = usize> {
        let items = self.slots[slot].iter().flat_map(|candidate| &candidate.items);
        items.flat_map(|&item| &self.producers[item]).map(|&producer| self.slot_of[producer])
    }
}

impl Candidate {
    fn cost(&self) -> f64 {
        self.kernel.partition().cost
    }
}
