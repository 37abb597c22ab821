//! Merges steps into kernels, greedily, wherever the cost model says that it pays.

use std::collections::{BTreeMap, BTreeSet};

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use super::cost::Machine;
use super::partials::split_off_partials;
use super::rows::Rows;
use super::summary::{DimIds, Summary};
use crate::loops::{Context, Step};

/// Groups further apart than this are not tried together, which keeps fusion linear in time.
const REACH: usize = 256;

/// How many of the groups that follow one are tried with it although they share nothing.
const NEIGHBOURS: usize = 8;

/// The steps of one kernel, in an order in which they can run.
pub(super) struct Group<S = usize> {
    pub steps: Vec<S>,
    /// Steps that every task runs whole, before its rows.
    pub prologue: Vec<Step>,
    pub rows: Rows,
    /// The index of the task and its number of rows, once partial results depend on them. The
    /// group can then no longer change.
    pub tasks: Option<(Index, Dim)>,
    cost: f64,
}

impl Group<Step> {
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.prologue.iter().chain(&self.steps)
    }
}

pub(super) struct Grouping<'m> {
    machine: &'m Machine,
    dim_ids: DimIds,
    steps: Vec<Step>,
    summaries: Vec<Summary>,
    readers: BTreeMap<BufferId, Vec<usize>>,
    /// For each step, those that it reads from.
    producers: Vec<Vec<usize>>,
    /// The groups in an order in which they can run, with gaps where some have merged.
    slots: Vec<Option<Group>>,
    slot_of: Vec<usize>,
}

impl<'m> Grouping<'m> {
    /// Starts with a kernel for each step.
    pub fn new(steps: Vec<Step>, context: &Context, machine: &'m Machine) -> Self {
        let mut grouping = Self {
            machine,
            dim_ids: DimIds::default(),
            steps,
            summaries: Vec::new(),
            readers: BTreeMap::new(),
            producers: Vec::new(),
            slots: Vec::new(),
            slot_of: Vec::new(),
        };
        grouping.summarize(context);
        let groups =
            (0..grouping.steps.len()).filter_map(|step| grouping.group_of(vec![step], true));
        grouping.arrange(groups.collect());
        grouping
    }

    /// With `may_cross`, a merged kernel may reduce across its rows.
    pub fn merge(&mut self, may_cross: bool) {
        let pairs = self.related_pairs();
        let mut refused = BTreeSet::new();
        loop {
            let mut changed = false;
            for &(a, b) in &pairs {
                changed |=
                    self.try_merge(self.slot_of[a], self.slot_of[b], may_cross, &mut refused);
            }
            if !changed {
                break;
            }
        }
        // What is left to save is launches.
        let brief = self.slots.iter().flatten().filter(|it| self.machine.is_brief(it.cost));
        let leaders = brief.map(|group| group.steps[0]).collect_vec();
        for (position, &a) in leaders.iter().enumerate() {
            for &b in leaders[position + 1..].iter().take(NEIGHBOURS) {
                self.try_merge(self.slot_of[a], self.slot_of[b], may_cross, &mut refused);
            }
        }
    }

    /// Makes every reduction across rows leave partial results, and adds the steps that combine them.
    pub fn split_crossing_reductions(&mut self, context: &mut Context) {
        let mut groups = Vec::new();
        for mut group in std::mem::take(&mut self.slots).into_iter().flatten() {
            let combiners = split_off_partials(&mut group, &mut self.steps, context, self.machine);
            groups.push((group, self.steps.len()..self.steps.len() + combiners.len()));
            self.steps.extend(combiners);
        }
        self.summarize(context);
        let with_combiners = groups.into_iter().flat_map(|(group, combiners)| {
            [group].into_iter().chain(combiners.filter_map(|step| self.group_of(vec![step], false)))
        });
        self.arrange(with_combiners.collect());
    }

    /// A group that reads no other, such as the packing of a weight in training, waits until its
    /// first reader is due. Its results then take memory briefly, and are still in cache.
    fn order(&self) -> Vec<usize> {
        let slots = (0..self.slots.len()).filter(|&slot| self.slots[slot].is_some());
        let mut due = BTreeMap::new();
        for slot in slots.clone() {
            for producer in self.producer_slots(slot).filter(|&it| it != slot) {
                due.entry(producer).or_insert(slot);
            }
        }
        due.retain(|&slot, _| self.producer_slots(slot).all(|it| it == slot));
        slots.sorted_by_key(|slot| *due.get(slot).unwrap_or(slot)).collect()
    }

    pub fn into_groups(mut self) -> Vec<Group<Step>> {
        let order = self.order();
        let mut steps = self.steps.into_iter().map(Some).collect_vec();
        let owning = |Group { steps: members, prologue, rows, tasks, cost }: Group| {
            let steps = members.into_iter().filter_map(|step| steps[step].take()).collect();
            Group { steps, prologue, rows, tasks, cost }
        };
        order.into_iter().filter_map(|slot| self.slots[slot].take()).map(owning).collect()
    }

    fn summarize(&mut self, context: &Context) {
        self.summaries =
            self.steps.iter().map(|step| Summary::new(step, context, &mut self.dim_ids)).collect();
        let touching = |writes: bool| {
            let mut steps: BTreeMap<BufferId, Vec<usize>> = BTreeMap::new();
            for (step, summary) in self.summaries.iter().enumerate() {
                let buffers = summary.touches.iter().filter(|touch| touch.writes == writes);
                for buffer in buffers.map(|touch| touch.buffer).unique() {
                    steps.entry(buffer).or_default().push(step);
                }
            }
            steps
        };
        let (readers, writers) = (touching(false), touching(true));
        self.producers = vec![Vec::new(); self.steps.len()];
        for (buffer, writers) in &writers {
            for &reader in readers.get(buffer).into_iter().flatten() {
                self.producers[reader].extend(writers.iter().filter(|&&writer| writer != reader));
            }
        }
        self.readers = readers;
    }

    fn arrange(&mut self, groups: Vec<Group>) {
        self.slots = groups.iter().map(|_| None).collect();
        self.slot_of = vec![0; self.steps.len()];
        for (slot, group) in groups.into_iter().enumerate() {
            self.place(slot, group);
        }
    }

    fn place(&mut self, slot: usize, group: Group) {
        group.steps.iter().for_each(|&step| self.slot_of[step] = slot);
        self.slots[slot] = Some(group);
    }

    fn group_of(&self, steps: Vec<usize>, may_cross: bool) -> Option<Group> {
        let summaries = steps.iter().map(|&step| &self.summaries[step]).collect_vec();
        let escapes = |buffer| {
            self.readers
                .get(&buffer)
                .is_some_and(|all| all.iter().any(|step| !steps.contains(step)))
        };
        let (rows, cost) = self.machine.best_kernel(&summaries, may_cross, escapes)?;
        Some(Group { steps, prologue: Vec::new(), rows, tasks: None, cost })
    }

    /// Steps that touch one buffer, those with the most bytes in common first.
    fn related_pairs(&self) -> Vec<(usize, usize)> {
        let mut touching: BTreeMap<BufferId, Vec<(usize, f64)>> = BTreeMap::new();
        for (step, summary) in self.summaries.iter().enumerate() {
            for touch in summary.touches.iter().unique_by(|touch| touch.buffer) {
                touching.entry(touch.buffer).or_default().push((step, touch.bytes));
            }
        }
        let pairs = touching.values().flat_map(|steps| {
            let next_ones = move |at: usize| {
                steps[at + 1..].iter().take(NEIGHBOURS).map(move |b| (steps[at], *b))
            };
            (0..steps.len()).flat_map(next_ones)
        });
        let ranked = pairs.sorted_by_key(|(a, b)| (-(a.1.min(b.1) as i64), b.0, b.0 - a.0));
        ranked.map(|(a, b)| (a.0, b.0)).unique().collect()
    }

    /// Merges two groups, and all on a path between them, if that lowers the cost.
    fn try_merge(
        &mut self,
        a: usize,
        b: usize,
        may_cross: bool,
        refused: &mut BTreeSet<Vec<usize>>,
    ) -> bool {
        let (first, last) = (a.min(b), a.max(b));
        let window = (first..=last).filter(|&slot| self.slots[slot].is_some());
        let window = window.take(REACH + 1).collect_vec();
        if first == last || window.len() > REACH {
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
        let members = window
            .iter()
            .filter(|slot| is_member(slot))
            .filter_map(|&slot| self.slots[slot].as_ref());
        let steps = members.clone().flat_map(|group| &group.steps).copied().collect_vec();
        if members.clone().any(|group| group.tasks.is_some()) || !refused.insert(steps.clone()) {
            return false;
        }
        let apart: f64 = members.map(|group| group.cost).sum();
        let Some(merged) = self.group_of(steps, may_cross).filter(|merged| merged.cost < apart)
        else {
            return false;
        };

        let (mut earlier, mut later) = (Vec::new(), Vec::new());
        for slot in &window {
            let group = self.slots[*slot].take().filter(|_| !is_member(slot));
            if after_first.contains(slot) { &mut later } else { &mut earlier }.extend(group);
        }
        for (slot, group) in
            window.into_iter().zip(earlier.into_iter().chain([merged]).chain(later))
        {
            self.place(slot, group);
        }
        true
    }

    fn producer_slots(&self, slot: usize) -> impl Iterator<Item = usize> {
        let steps = self.slots[slot].iter().flat_map(|group| &group.steps);
        steps.flat_map(|&step| &self.producers[step]).map(|&producer| self.slot_of[producer])
    }
}
